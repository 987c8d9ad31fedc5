"""Hub names and the hub's cache, with a stand-in for a current `hf` and for version 0.36."""

import json
import os
import shutil
import sys
from pathlib import Path

import gguf
import logosc as package
import numpy as np
import pytest
from logosc._core import find_model
from safetensors.numpy import save

MAIN, OLDER = "a" * 40, "b" * 40
SMALL = ["config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json"]
SMALL += ["chat_template.jinja", "additional_chat_templates/tool_use.jinja"]
SHARDS = ["model-1.safetensors", "model-2.safetensors"]
INDEX = {
    "model.safetensors.index.json": json.dumps({"weight_map": {"a": SHARDS[0], "b": SHARDS[1]}})
}
SPLIT = [f"Q8_0/tiny-Q8_0-0000{part}-of-00002.gguf" for part in (1, 2)]
QUANTS = ["tiny.Q4_K_M.gguf", "tiny-UD-Q4_K_M.gguf", "tiny-f16.gguf", "tiny-BF16.gguf", *SPLIT]
QUANTS += [
    "mmproj-tiny-f16.gguf",
    "tiny-UD-Q2_K_XL.gguf",
    "a-Q5_0.gguf",
    "b-Q5_0.gguf",
    "Q6_K.gguf",
]


class Hub:
    def __init__(self, folder):
        self.source, self.cache, self.log = folder / "hub", folder / "cache", folder / "calls"

    def publish(self, repository, names, contents=None, commit=MAIN):
        for name, text in (
            dict.fromkeys([".gitattributes", *names], "{}") | (contents or {})
        ).items():
            path = self.source / repository / commit / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text if isinstance(text, bytes) else text.encode())
        refs = {"main": MAIN, "v1.0": OLDER, "refs/pr/3": OLDER}
        (self.source / repository / "refs").write_text(json.dumps(refs))

    def snapshot(self, repository, commit=MAIN):
        return self.cache / f"models--{repository.replace('/', '--')}/snapshots" / commit

    def downloaded(self, repository):
        folder = self.snapshot(repository)
        names = {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}
        return names - {".gitattributes"}

    def find(self, name):
        """Checks too that a second look needs no `hf`."""
        found = Path(find_model(name))
        self.log.unlink(missing_ok=True)
        assert Path(find_model(name)) == found
        assert not self.log.exists()
        return found

    def cut_off(self):
        shutil.rmtree(self.source)


@pytest.fixture(params=["1.32", "0.36"])
def version(request):
    return request.param


@pytest.fixture
def hub(tmp_path, monkeypatch, version):
    hub = Hub(tmp_path)
    script = Path(__file__).with_name("hf_stand_in.py")
    client = tmp_path / "bin/hf"
    client.parent.mkdir()
    client.write_text(
        f'#!/bin/sh\necho >> "{hub.log}"\nexec "{sys.executable}" -SI "{script}" "$@"'
    )
    client.chmod(0o755)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{client.parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("STAND_IN_HUB", str(hub.source))
    monkeypatch.setenv("STAND_IN_VERSION", version)
    monkeypatch.setenv("HF_HUB_CACHE", str(hub.cache))
    for name in ("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"):
        monkeypatch.delenv(name, raising=False)
    hub.publish("owner/tiny", [*SMALL, *SHARDS, "pytorch_model.bin", "tiny-Q4_K_M.gguf"], INDEX)
    hub.publish("owner/tiny", [*SMALL, "model.safetensors"], commit=OLDER)
    hub.publish("owner/quants", QUANTS)
    hub.publish("owner/quants", ["tiny.Q4_K_M.gguf"], commit=OLDER)
    return hub


def refusal(name):
    with pytest.raises(package.Error) as raised:
        find_model(name)
    return str(raised.value)


# Names


def test_a_model_gets_its_small_files_and_its_shards_only(hub):
    for name in ["owner/tiny", "hf.co/owner/tiny", "https://huggingface.co/owner/tiny/tree/main/"]:
        assert hub.find(name) == hub.snapshot("owner/tiny")
    assert hub.downloaded("owner/tiny") == {*SMALL, *SHARDS, *INDEX}


def test_an_old_model_has_no_owner(hub):
    hub.publish("gpt2", [*SMALL, "model.safetensors"])
    assert hub.find("gpt2") == hub.snapshot("gpt2")


def test_a_revision_is_a_branch_a_tag_or_a_commit(hub):
    for revision in ["@v1.0", f"@{OLDER}", "@refs/pr/3", "/tree/v1.0", "/tree/refs%2Fpr%2F3"]:
        assert hub.find(f"huggingface.co/owner/tiny{revision}") == hub.snapshot("owner/tiny", OLDER)
    assert hub.find("owner/tiny@v1.0") == hub.snapshot("owner/tiny", OLDER)
    for rest in [
        "@v1.0:q4_k_m",
        ":Q4_K_M@v1.0",
        "/tiny.Q4_K_M.gguf@v1.0",
        "@v1.0/tiny.Q4_K_M.gguf",
    ]:
        assert hub.find(f"owner/quants{rest}").parent == hub.snapshot("owner/quants", OLDER)
    assert "could not download" in refusal("owner/tiny@v2")


@pytest.mark.parametrize(
    ("name", "files"),
    [
        ("owner/quants:F16", ["tiny-f16.gguf"]),
        ("hf.co/owner/quants:bf16", ["tiny-BF16.gguf"]),
        ("owner/quants:q8_0", SPLIT),
        ("owner/quants:Q2_K_XL", ["tiny-UD-Q2_K_XL.gguf"]),
        ("owner/quants:UD-Q4_K_M", ["tiny-UD-Q4_K_M.gguf"]),
        ("owner/quants:Q6_K", ["Q6_K.gguf"]),
        ("owner/quants/a-Q5_0.gguf", ["a-Q5_0.gguf"]),
        (f"owner/quants/{SPLIT[1]}", SPLIT),
        (f"https://huggingface.co/owner/quants/resolve/main/{SPLIT[0]}?download=true", SPLIT),
    ],
)
def test_a_gguf_file_is_named_by_its_tag_or_its_path(hub, name, files):
    assert Path(find_model(name)) == hub.snapshot("owner/quants") / files[0]
    assert hub.downloaded("owner/quants") == set(files)
    hub.cut_off()
    assert Path(find_model(name)) == hub.snapshot("owner/quants") / files[0]


def test_a_tag_is_not_taken_for_a_longer_one_in_the_cache(hub):
    hub.find("owner/quants:UD-Q4_K_M")
    assert hub.find("owner/quants:Q4_K_M").name == "tiny.Q4_K_M.gguf"


@pytest.mark.parametrize("others", [[], ["config.json"]])
def test_a_repository_of_gguf_files_means_q4_k_m(hub, others):
    hub.publish("owner/quants", others)
    assert hub.find("owner/quants").name == hub.find("owner/quants:latest").name == QUANTS[0]


def test_what_the_hub_lacks_is_named(hub, version):
    assert "a-Q5_0.gguf or b-Q5_0.gguf" in refusal("owner/quants:Q5_0")
    assert "has no GGUF file for Q4_K" in refusal("owner/quants:Q4_K")
    assert "has no file none.gguf" in refusal("owner/quants/none.gguf")
    assert "could not download" in refusal("owner/none")
    hub.publish("owner/pickled", [*SMALL, "pytorch_model.bin"])
    assert "has no config.json with safetensors weights" in refusal("owner/pickled")
    hub.publish("owner/sole", ["sole-Q8_0.gguf"])
    if version == "0.36":
        assert "no GGUF file for Q4_K_M" in refusal("owner/sole")
    else:
        assert hub.find("owner/sole").name == "sole-Q8_0.gguf"
        assert "tiny-BF16.gguf" in refusal("owner/quants:Q4_K")


@pytest.mark.parametrize("version", ["1.32"])
def test_a_path_or_a_malformed_name_is_never_sought(hub):
    names = [
        "./tiny",
        "../tiny",
        "-x/tiny",
        "a/b/c",
        "a/b/",
        "tiny.txt",
        "",
        "a/b@",
        "a/b:",
        "a/b@-x",
    ]
    names += ["a/b@../c", "a/b:*", "a/b:c/d", "https://example.invalid/a/b", "a/" + "b" * 2000]
    for name in names:
        assert "nor a hub name" in refusal(name)
    for name in ["tiny.gguf", "models/tiny.gguf", "bin/more/tiny.gguf", "a/b/../c.gguf"]:
        assert Path(find_model(name)) == Path(name)
    assert not hub.log.exists()


# The cache


@pytest.mark.parametrize("version", ["1.32"])
def test_the_cache_is_where_hugging_faces_libraries_have_it(hub, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    places = {"HF_HUB_CACHE": "", "HUGGINGFACE_HUB_CACHE": "", "HF_HOME": "hub"}
    places["XDG_CACHE_HOME"] = "huggingface/hub"
    for variable in places:
        monkeypatch.setenv(variable, f"~/{variable}")
    for variable, within in places.items():
        assert hub.find("owner/tiny").parents[2] == tmp_path / "home" / variable / within
        monkeypatch.delenv(variable)
    assert hub.find("owner/tiny").parents[2] == tmp_path / "home/.cache/huggingface/hub"
    assert hub.find("~/HF_HOME") == tmp_path / "home/HF_HOME"


def test_offline_hf_is_not_run(hub, monkeypatch):
    hub.find("owner/tiny")
    monkeypatch.setenv("HF_HUB_OFFLINE", "True")
    assert hub.find("owner/tiny") == hub.snapshot("owner/tiny")
    assert "HF_HUB_OFFLINE forbids" in refusal("owner/quants:Q8_0")
    assert not hub.log.exists()


@pytest.mark.parametrize(
    ("name", "lost"),
    [("owner/tiny", lost) for lost in [*SMALL[:2], *SMALL[-2:], *INDEX, SHARDS[1]]]
    + [("owner/quants:Q8_0", lost) for lost in SPLIT],
)
def test_half_a_download_is_completed_or_refused(hub, name, lost):
    found = hub.find(name)
    snapshot = hub.snapshot(name.split(":")[0])
    (snapshot / lost).resolve().unlink()
    (snapshot / lost).unlink(missing_ok=True)
    assert hub.find(name) == found
    assert (snapshot / lost).exists()

    (snapshot / lost).unlink()
    (snapshot.parents[1] / "blobs").mkdir(exist_ok=True)
    (snapshot.parents[1] / "blobs/1234.incomplete").touch()
    hub.cut_off()
    assert f"which lacks {lost}" in refusal(name)


def test_a_multimodal_model_that_lacks_its_tokenizer_is_no_vision_model(hub):
    hub.publish("owner/tiny", ["preprocessor_config.json", "chat_template.json"])
    snapshot = hub.find("owner/tiny")
    whole = hub.downloaded("owner/tiny")
    for name in ["tokenizer.json", "tokenizer_config.json", "chat_template.json"]:
        (snapshot / name).unlink()
    hub.find("owner/tiny")
    assert hub.downloaded("owner/tiny") == whole


def test_a_vision_model_needs_no_tokenizer(hub):
    files = {"config.json", "preprocessor_config.json", "model.safetensors"}
    hub.publish("owner/vision", files)
    (hub.find("owner/vision") / "preprocessor_config.json").unlink()
    hub.find("owner/vision")
    assert hub.downloaded("owner/vision") == files


@pytest.mark.parametrize("version", ["0.36"])
def test_a_file_that_nothing_vouches_for_gets_a_note(hub, capfd):
    (hub.find("owner/tiny") / "chat_template.jinja").unlink()
    hub.cut_off()
    capfd.readouterr()
    find_model("owner/tiny")
    assert "the cache lacks chat_template.jinja" in capfd.readouterr().err


@pytest.mark.parametrize("version", ["0.36"])
def test_commands_and_python_run_a_model_by_its_name(hub, logosc, tmp_path):
    table = np.arange(12, dtype="f4").reshape(3, 4)
    writer = gguf.GGUFWriter(tmp_path / "table", "table")
    writer.add_tensor("table", table)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    files = {
        "t-F32.gguf": (tmp_path / "table").read_bytes(),
        "model.safetensors": save({"table": table}),
    }
    hub.publish("owner/table", ["config.json"], files)
    (tmp_path / "rows.lg").write_text(
        '## Main\n    Let count be a size up to the setting "block".\n'
        "    Let Tokens be a count by 1 input tensor of Int.\n"
        '    Let Logits be rows Tokens of the weight "table".\n    Output Logits.\n'
    )
    for name in ["owner/table:f32", "https://hf.co/owner/table@main"]:
        logosc("check", name, "--program", "rows.lg")
        model = package.Model(name, program="rows.lg", target="reference")
        np.testing.assert_array_equal(model.logits([2, 0]), table[[2, 0]])
