"""Estimators as bytes that hold no code: skops' format, with a fixed list of trusted types.

skops checks types, and not what is in them. scikit-learn follows the indices of a tree or a sparse
matrix without checking bounds, so those are checked here before anything is predicted.
"""

from collections.abc import Iterator
from typing import Any
from zipfile import ZIP_DEFLATED, BadZipFile

import numpy as np

from cognizance.data.labels import listing
from cognizance.encoders.extras import needing
from cognizance.errors import CognizanceError

TRUSTED = (
    "collections.OrderedDict",
    "collections.defaultdict",
    "functools.partial",
    "lightgbm.basic.Booster",
    "lightgbm.sklearn.LGBMClassifier",
    "numpy.dtype",
    "scipy.sparse._csr.csr_array",
    "sklearn.calibration._CalibratedClassifier",
    "sklearn.calibration._SigmoidCalibration",
    "sklearn.compose._column_transformer.make_column_selector",
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
    "sklearn.feature_selection._univariate_selection.chi2",
    "sklearn.feature_selection._univariate_selection.f_classif",
    "sklearn.metrics._scorer._PassthroughScorer",
    "sklearn.model_selection._split.KFold",
    "sklearn.model_selection._split.StratifiedKFold",
    "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
    "sklearn.neural_network._stochastic_optimizers.SGDOptimizer",
    "sklearn.tree._tree.Tree",
    "sklearn.utils._bunch.Bunch",
    "sklearn.utils.validation.check_array",
    "xgboost.core.Booster",
    "xgboost.sklearn.XGBClassifier",
)
"""Beside skops' own list of scikit-learn's estimators, NumPy's arrays and its ufuncs."""


def dumps(content: Any) -> bytes:
    """The bytes of some fitted estimators, or a refusal that names what cannot be stored."""
    with needing("tables"):
        from skops import io

    try:
        packed: bytes = io.dumps(content, compression=ZIP_DEFLATED, compresslevel=1)
    except (TypeError, ValueError, RecursionError) as error:
        raise CognizanceError(f"Cannot save the estimator without code: {error}") from error
    if strangers := [name for name in io.get_untrusted_types(data=packed) if name not in TRUSTED]:
        raise CognizanceError(
            f"Cannot save {listing(strangers)}: a model file holds no code, and only types that "
            "are known to run none. Use scikit-learn's own steps or NumPy's functions in their "
            "place, or save recognizer_, and pass it evidence(X)."
        )
    return packed


def loads(packed: bytes) -> Any:
    """What `dumps` was given. It is refused unless all its types are trusted."""
    with needing("tables"):
        from skops import io

    try:
        content = io.loads(packed, trusted=list(TRUSTED))
        _check(content)
    except ModuleNotFoundError as error:
        raise CognizanceError(f"This model needs {error.name}: pip install {error.name}") from error
    except (BadZipFile, ImportError, TypeError, ValueError, LookupError, AttributeError) as error:
        raise CognizanceError(f"The estimator cannot be opened safely: {error}") from error
    return content


def _check(content: Any) -> None:
    from scipy import sparse
    from sklearn.ensemble import (
        BaseEnsemble,
        GradientBoostingClassifier,
        HistGradientBoostingClassifier,
    )
    from sklearn.tree import BaseDecisionTree

    for part in parts_of(content):
        if sparse.issparse(part) and hasattr(part, "check_format"):
            part.check_format(full_check=True)
        elif isinstance(part, BaseDecisionTree) and hasattr(part, "tree_"):
            _check_tree(part.tree_, part.n_features_in_)
        elif isinstance(part, HistGradientBoostingClassifier) and hasattr(part, "_predictors"):
            for predictor in parts_of(part._predictors):
                if hasattr(predictor, "nodes"):
                    _check_predictor(predictor, part)
        elif isinstance(part, BaseEnsemble) and hasattr(part, "estimators_"):
            # An ensemble checks the width of its input once, for all its trees.
            for member in np.array(part.estimators_, object).flat:
                if hasattr(member, "tree_"):
                    _check_tree(member.tree_, part.n_features_in_)
            if isinstance(part, GradientBoostingClassifier):
                _require(part.estimators_.shape[1] == part.n_trees_per_iteration_)
        elif hasattr(part, "build_analyzer") and part.input != "content":
            raise ValueError(f"{type(part).__name__} would open the files that its texts name")


def parts_of(content: Any) -> Iterator[Any]:
    """Every object that can be reached from this one, once."""
    waiting, seen = [content], dict[int, Any]()
    while waiting:
        part = waiting.pop()
        if id(part) in seen or isinstance(part, str | int | float | type):
            continue
        seen[id(part)] = part
        yield part
        if isinstance(part, dict):
            waiting += part.values()
        elif isinstance(part, list | tuple | set):
            waiting += part
        elif isinstance(part, np.ndarray):
            waiting += part.flat if part.dtype == object else ()
        else:
            waiting += getattr(part, "__dict__", {}).values()


def _check_tree(tree: Any, width: int) -> None:
    _require(0 < tree.node_count <= tree.capacity)
    _check_nodes(
        tree.children_left != -1, tree.children_left, tree.children_right, tree.feature, width
    )


def _check_predictor(predictor: Any, owner: Any) -> None:
    nodes, width = predictor.nodes, owner.n_features_in_
    inner = nodes["is_leaf"] == 0
    _check_nodes(inner, nodes["left"], nodes["right"], nodes["feature_idx"], width)
    by_category, bitsets = (
        nodes[inner & (nodes["is_categorical"] != 0)],
        predictor.raw_left_cat_bitsets,
    )
    if len(by_category):
        known, places = owner._bin_mapper.make_known_categories_bitsets()
        _require(
            bitsets.shape[1] == known.shape[1] and by_category["bitset_idx"].max() < len(bitsets)
        )
        _require(by_category["feature_idx"].max() < len(places) and len(known))


def _check_nodes(inner: Any, left: Any, right: Any, feature: Any, width: int) -> None:
    """Children come after their parent, so that no path leaves the tree or goes round in it."""
    parents = np.flatnonzero(inner)
    _require(len(inner) and np.all((feature[inner] >= 0) & (feature[inner] < width)))
    for children in (left[inner], right[inner]):
        _require(np.all((children > parents) & (children < len(inner))))


def _require(sound: Any) -> None:
    if not sound:
        raise ValueError("a tree points outside itself")
