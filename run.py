"""Set up a virtual environment in .venv, then run the quickstart, the tests or every check.

Usage: python run.py quickstart | test [pytest arguments] | check

Python 3.8 or later can run this script; it finds or fetches the Python 3.12 or later that the package needs.
"""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PROGRAMS = "Scripts" if os.name == "nt" else "bin"
PYTHON = ENVIRONMENT / PROGRAMS / "python"
TEST = [PYTHON, "-m", "pytest", "-n", "auto", "--maxprocesses", "4", "--dist", "loadfile"]
TASKS = {
    "quickstart": [[PYTHON, "examples/quickstart.py"]],
    "test": [TEST],
    "check": [
        [PYTHON, "-m", "ruff", "check", "."],
        [PYTHON, "-m", "ruff", "format", "--check", "."],
        [PYTHON, "-m", "mypy"],
        [ENVIRONMENT / PROGRAMS / "lint-imports"],
        [PYTHON, "-m", "mkdocs", "build", "--strict"],
        TEST,
        [*TEST, "docs/test_manual.py", "--dist", "load"],
    ],
}


def run(command, **options):
    code = subprocess.call([str(word) for word in command], cwd=ROOT, **options)
    if code:
        sys.exit(code)


def suitable_python():
    candidates = [sys.executable, *(shutil.which(f"python3.{minor}") for minor in (12, 13, 14))]
    # Versions that pyenv has not activated are not on the path.
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    candidates += sorted(pyenv.glob("versions/3.1[2-9]*/bin/python"))
    check = "import sys, ensurepip; sys.exit(sys.version_info < (3, 12))"
    for candidate in filter(None, candidates):
        if subprocess.run([str(candidate), "-c", check], capture_output=True).returncode == 0:
            return candidate
    return None


def create_environment():
    python = suitable_python()
    if python:
        run([python, "-m", "venv", ENVIRONMENT])
        return
    print("No Python 3.12 or later was found; fetching one with uv.", flush=True)
    tools = ROOT / ".venv-uv"
    run([sys.executable, "-m", "venv", tools])
    run([tools / PROGRAMS / "python", "-m", "pip", "install", "--quiet", "uv"])
    run([tools / PROGRAMS / "uv", "venv", "--seed", "--python", "3.12", ENVIRONMENT])


def install(extras):
    stamp = ENVIRONMENT / f"installed{extras}"
    wanted = hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest()
    if not (stamp.exists() and stamp.read_text() == wanted):
        print("Installing bison-pymc and what it needs into .venv ...", flush=True)
        run([PYTHON, "-m", "pip", "install", "--quiet", "--editable", f".{extras}"])
        stamp.write_text(wanted)


if __name__ == "__main__":
    task, *arguments = sys.argv[1:] or [""]
    if task not in TASKS:
        sys.exit(__doc__)
    if not (ENVIRONMENT / PROGRAMS).is_dir():
        create_environment()
    install({"quickstart": "", "test": "[test]", "check": "[dev]"}[task])
    for command in TASKS[task]:
        run([*command, *arguments], env={"OMP_NUM_THREADS": "1", **os.environ})
