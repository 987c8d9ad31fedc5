"""Installs logosc in each way that docs/install.md gives, and uses it as a new user would."""

import argparse
import json
import math
import re
import shutil
import subprocess
import tarfile
import tempfile
import urllib.request
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
QUESTION = "What is the capital of France?"
LICENCES = {"antlr-cpp-runtime", "cli11", "fmt", "libboost", "libutf8proc", "libzlib", "llvmdev"}
LICENCES |= {"cpp-httplib", "libjpeg-turbo", "libpng", "nlohmann_json", "pcre2", "zstd"}

HIDE = """
while [ "$1" != -- ]; do mount -t tmpfs none "$1" || exit; shift; done
shift; exec "$@"
"""

USE_FROM_PYTHON = """
import sys
import logosc, numpy as np
double = logosc.compile('''## Main
Let X be a 1 by 2 input tensor of Real.
Output X * 2 as "Y".''')
assert double(np.array([[1, 2]], np.float32)).tolist() == [[2, 4]]
print(logosc.Model(sys.argv[1]).chat(max_tokens=16).send(sys.argv[2]))
"""

USE_FROM_PYTORCH = """
import torch
model = torch.nn.Sequential(torch.nn.Linear(5, 33), torch.nn.GELU(), torch.nn.LayerNorm(33))
x = torch.randn(7, 5)
# Nothing has imported logosc, so PyTorch must find the back end by the wheel's entry point.
torch.testing.assert_close(torch.compile(model, backend="logosc")(x), model(x))
"""


def run(*words, status=0, **options):
    result = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert result.returncode == status, f"{words}\n{result.stdout}{result.stderr}"
    return result.stdout if status == 0 else result.stderr


def listing(page, language, start=""):
    text = (ROOT / "docs" / page).read_text()
    return re.search(f"```{language}\n({re.escape(start)}.*?)```", text, re.DOTALL)[1]


class NewUser:
    """Runs commands in a home of its own, with no environment, and with `hidden` folders empty."""

    def __init__(self, home, hidden):
        self.home = home
        self.hide = ["unshare", "-rm", "sh", "-c", HIDE, "sh", *hidden, "--"] if hidden else []
        home.mkdir()

    def command(self, *words, path="/usr/bin:/bin"):
        return [*self.hide, "env", "-i", f"HOME={self.home}", f"PATH={path}", *words]

    def __call__(self, *words, status=0, **options):
        return run(*self.command(*words, **options), cwd=self.home, status=status)

    def share_model(self, snapshot):
        model = snapshot.parents[1]
        hub = self.home / ".cache/huggingface/hub"
        hub.mkdir(parents=True, exist_ok=True)
        (hub / model.name).symlink_to(model)


def check_files(prefix, environments):
    """Nothing in the prefix leads to the checkout or to conda, and LLVM is in one file, hidden."""
    binaries = [prefix / "bin/logosc", *prefix.rglob("*.so*")]
    for binary in binaries:
        dynamic = run("readelf", "--dynamic", "--wide", binary)
        assert str(environments) not in dynamic and str(ROOT) not in dynamic, dynamic
        assert "libLLVM" not in dynamic, binary
    with_llvm = [file.name for file in binaries if b"LLVM ERROR" in file.read_bytes()]
    assert with_llvm == ["liblogos_codegen.so"], with_llvm
    assert " LLVM" not in run("nm", "-D", "--defined-only", prefix / "lib" / with_llvm[0])
    return {licence.name for licence in (prefix / "share/logosc/licenses").glob("*")}


def check_example(user, command, prefix):
    expected = (ROOT / "tests/frontend/golden/examples/shortest_paths.txt").read_text()
    example = prefix / "share/logosc/examples/shortest_paths.lg"
    assert user(command, "run", example) == expected
    assert user(command, "run", example, "--target", "ptx", "--simulate") == expected
    assert str(prefix / "share/logosc/fusion/classes") in user(
        command, "classes", "add_norm", "--json"
    )


def check_missing_tools(user, prefix):
    example = prefix / "share/logosc/examples/shortest_paths.lg"
    for tool, words in {
        "`cc`": ["build", example.with_name("attention.lg"), "-o", "unbuilt"],
        "clang-": ["run", example, "--target", "msl", "--simulate"],
        "no python3": ["run", example, "--target", "spyre", "--simulate"],
        "`hf`": ["generate", "nobody/nothing", "--prompt", "a"],
    }.items():
        message = user(prefix / "bin/logosc", *words, status=1, path=user.home)
        assert tool in message, message


def check_text(text):
    print(f"  {text.strip()}")
    assert "Paris" in text


def check_server(user, command):
    words = user.command(command, "serve", MODEL, "--port", "0", "--context", "128")
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(words, cwd=user.home, **output) as server:
        try:
            address = next(line for line in server.stdout if "http://" in line).split()[-1]
            body = {"messages": [{"role": "user", "content": QUESTION}], "max_tokens": 16}
            headers = {"Content-Type": "application/json"}
            url = f"{address}/chat/completions"
            request = urllib.request.Request(url, json.dumps(body).encode(), headers)
            without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            reply = json.load(without_proxy.open(request))
        finally:
            server.terminate()
    assert server.returncode == 0
    check_text(reply["choices"][0]["message"]["content"])


def check_embed(user, command):
    (user.home / "lines.txt").write_text("A cat sleeps.\nThe kitten naps.\nTaxes are due.\n")
    user(command, "embed", ENCODER, "--text", "lines.txt", "--output", "vectors.safetensors")
    size = 3 * 384 * 4  # The one tensor ends the file.
    numbers = memoryview((user.home / "vectors.safetensors").read_bytes()[-size:]).cast("f")
    cat, kitten, taxes = (numbers[first : first + 384] for first in (0, 384, 768))
    assert math.dist(cat, kitten) < 1 < math.dist(cat, taxes)


def check_command(user, command, prefix):
    check_example(user, command, prefix)
    check_server(user, command)
    check_embed(user, command)
    check_text(user(command, "generate", MODEL, "--chat", "--prompt", QUESTION, "--max-tokens", 16))


def check_cpp(user, prefix, cmake):
    """The programs of the manual agree with each other; the tests hold the C one to NumPy."""
    for name, text in {
        "CMakeLists.txt": listing("install.md", "cmake"),
        "compile_layer.cpp": listing("install.md", "cpp"),
        "run_bundle.cpp": listing("bundle.md", "cpp"),
        "main.c": listing("bundle.md", "c"),
        "layer.lg": listing("bundle.md", "", "## Main"),
    }.items():
        (user.home / name).write_text(text)
    user(cmake, "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    user(cmake, "--build", "build", "--parallel", 2)
    from_c = user(
        "sh", "-c", "cd build/layer && cc -I. ../../main.c ./liblogos.so -o main && ./main"
    )
    assert len(from_c.split()) == 3 * 37 and any(map(float, from_c.split()))
    assert user("build/run_bundle", "build/layer") == from_c
    assert user("build/compile_layer", "layer.lg") == from_c
    assert "codegen" not in user("ldd", "build/run_bundle")
    assert "nowhere/plan.json" in user("build/run_bundle", "nowhere", status=1)


def check_headers(user, prefix):
    include = prefix / "include/logos"
    lines = [f'#include "{file.relative_to(include)}"\n' for file in include.rglob("*.h")]
    (user.home / "all.cpp").write_text("".join(lines))
    user("c++", "-std=c++20", "-fsyntax-only", "-I", include, "all.cpp")


def quick_check(work, environments):
    run(ROOT / "dev", "install", work / "first place")
    prefix = (work / "first place").rename(work / "moved")
    check_files(prefix, environments)
    user = NewUser(work / "home", hidden=[])
    check_example(user, prefix / "bin/logosc", prefix)
    check_missing_tools(user, prefix)
    check_cpp(user, prefix, environments / "build/bin/cmake")


def build_all(work, python):
    """Leaves `prefix`, `dist`, and the Python environments `wheel` and `pip-git`, but no build."""
    clone, url = work / "clone", ROOT.as_uri()
    run("git", "clone", url, clone)
    run(clone / "dev", "install", work / "prefix")
    run(clone / "dev", "archive")
    run(clone / "dev", "wheel", python)
    (clone / "dist").rename(work / "dist")
    shutil.rmtree(clone)
    for name, source in {"wheel": next(work.glob("dist/*.whl")), "pip-git": f"git+{url}"}.items():
        run(python, "-m", "venv", work / name)
        run(work / name / "bin/pip", "install", source)


def whole_check(work, environments, python):
    # Using a model downloads it.
    run(ROOT / "dev", "check", MODEL)
    run(ROOT / "dev", "embed", ENCODER, "--text", ROOT / "README.md", "--output", work / "vectors")
    download = (environments / "build/bin/hf", "download", "--quiet")
    configs = [Path(run(*download, name, "config.json").strip()) for name in (MODEL, ENCODER)]
    build_all(work, python)
    for file in sorted(work.glob("dist/*")):
        print(f"{file.name}: {file.stat().st_size / 1e6:.0f} MB")
    with tarfile.open(next(work.glob("dist/*.tar.gz"))) as archive:
        archive.extractall(work / "archive", filter="data")

    for way in ("prefix", "archive", "wheel", "pip-git"):
        print(way)
        prefix = next((work / way).glob("**/share/logosc")).parents[1]
        user = NewUser(work / f"home of {way}", hidden=[ROOT, environments])
        for config in configs:
            user.share_model(config.parent)
        licences = check_files(prefix, environments)
        if way in ("prefix", "archive"):
            assert licences == LICENCES
            check_command(user, prefix / "bin/logosc", prefix)
        else:
            assert licences == LICENCES | {"nanobind", "robin-map"}
            check_command(user, work / way / "bin/logosc", prefix)
            check_text(user(work / way / "bin/python", "-c", USE_FROM_PYTHON, MODEL, QUESTION))
        if way == "wheel":
            run(work / way / "bin/pip", "install", "--no-compile", "torch")
            user(work / way / "bin/python", "-c", USE_FROM_PYTORCH)
        if way == "archive":
            check_missing_tools(user, prefix)
            check_cpp(user, prefix, "cmake")
            check_headers(user, prefix)


def main():
    parser = argparse.ArgumentParser(prog="./dev check-install", description=__doc__)
    parser.add_argument("--environments", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--quick", action="store_true", help="only `./dev install`, and no model")
    parser.add_argument("--python", default="python3", help="builds and tries the wheel")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="logosc-install-") as work:
        if options.quick:
            quick_check(Path(work).resolve(), options.environments)
        else:
            whole_check(Path(work).resolve(), options.environments, options.python)
    print("Every installation works.")


if __name__ == "__main__":
    main()
