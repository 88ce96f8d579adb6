import numpy as np
from sklearn.kernel_ridge import KernelRidge

from cognizance.data import Batch
from cognizance.traffic.ridge import Ridge, Sphere


def test_it_matches_kernel_ridge_refitted_without_each_point():
    rng = np.random.default_rng(0)
    rows, targets, weights = rng.normal(size=(40, 12)), rng.random(30), rng.uniform(1, 3, 30)
    sphere = Sphere.of(rows, np.arange(40) % 2, True)
    points = sphere.place(rows)
    ridge = Ridge(sphere, points[:30], weights, np.arange(30), 30)
    fit = ridge.fit(targets, 0.7)

    def reference(chosen, queries):
        model = KernelRidge(alpha=0.7, kernel="rbf", gamma=sphere.sharpness / 2)
        return model.fit(points[:30][chosen], targets[chosen], weights[chosen]).predict(queries)

    left_out = [reference(np.arange(30) != at, points[at, None])[0] for at in range(30)]
    np.testing.assert_allclose(fit.left_out, left_out, atol=1e-4)
    fresh = ridge.surface(fit)(Batch(rows[30:]))[:, 0]
    np.testing.assert_allclose(fresh, reference(np.arange(30), points[30:]), atol=1e-4)
