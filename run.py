"""Run the demo or the tests from a fresh clone, with nothing but Python installed.

    python run.py demo
    python run.py test [pytest options]
    python run.py lint
    python run.py floors [pytest options]

Each installs what it needs into .venv first. `floors` makes an environment of its own there, with
the plain package at the lowest versions that pyproject.toml allows, and runs the tests that need
no extra.
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PROGRAMS = "Scripts" if os.name == "nt" else "bin"
PIP_INSTALL = "python", "-m", "pip", "install", "--quiet", "--no-compile"
# Before 1.9, scikit-learn cannot read the categories of Polars 2.
CORE_TEST_TOOLS = "hypothesis", "pandas", "polars<2", "psutil", "pytest"


def run(program, *arguments, environment=ENVIRONMENT):
    programs = environment / PROGRAMS
    path = os.pathsep.join([str(programs), os.environ.get("PATH", "")])
    # Bytecode is written on first import, which is quicker than compiling all of it at install.
    settings = os.environ | {"PATH": path, "PYTHONDONTWRITEBYTECODE": ""}
    if status := subprocess.call([programs / program, *arguments], cwd=ROOT, env=settings):
        sys.exit(status)


def install(extras=""):
    settings = b"".join(
        (ROOT / name).read_bytes() for name in ("pyproject.toml", "constraints.txt")
    )
    done = ENVIRONMENT / f"installed-{hashlib.sha256(settings + extras.encode()).hexdigest()[:12]}"
    if done.exists():
        return
    print(f"Installing cognizance{extras} into {ENVIRONMENT} ...", file=sys.stderr, flush=True)
    if not (ENVIRONMENT / PROGRAMS / "pip").exists():
        venv.create(ENVIRONMENT, with_pip=True)
    run(*PIP_INSTALL, "--constraint", "constraints.txt", "--editable", f".{extras}")
    done.touch()


def lowest_versions():
    """The plain install's requirements, each pinned to its lower bound."""
    import tomllib  # Not at the top: an older Python must get as far as the message in `main`.

    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    for requirement in project["dependencies"]:
        if ">=" not in requirement.partition(";")[0]:
            sys.exit(f"Give {requirement} a lower bound (>=) in pyproject.toml.")
        yield requirement.replace(">=", "==", 1)


def test_floors(*arguments):
    environment, pins = ENVIRONMENT / "floors", list(lowest_versions())
    print(f"Installing {', '.join(pins)} into {environment} ...", file=sys.stderr, flush=True)
    venv.create(environment, with_pip=True, clear=True)
    run(*PIP_INSTALL, ".", *pins, environment=environment)
    # The demo goes first, while no test tool can stand in for a missing dependency.
    run("cognizance", "demo", environment=environment)
    run(*PIP_INSTALL, *CORE_TEST_TOOLS, *pins, environment=environment)
    core = "-p", "tests.without_extras", "-o", "testpaths=tests", "--ignore=tests/test_docs.py"
    run("python", "-m", "pytest", *core, *arguments, environment=environment)


def main(task="", *arguments):
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("cognizance needs Python 3.11 or newer.")
    if task == "demo":
        install()
        run("cognizance", "demo", *arguments)
    elif task == "test":
        install("[test,lint]")
        # The test processes fill the cores, so further threads would only get in their way.
        os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
        run("pytest", "--numprocesses=logical", "--maxprocesses=4", "--dist=loadfile", *arguments)
    elif task == "floors":
        test_floors(*arguments)
    elif task == "lint":
        install("[test,lint]")
        run("ruff", "check")
        run("ruff", "format", "--check")
        run("mypy")
        run("lint-imports")
    else:
        sys.exit(__doc__)


if __name__ == "__main__":
    main(*sys.argv[1:])
