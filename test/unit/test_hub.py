"""The bare command, and what is checked before a download, against a small Hub on loopback."""

import hashlib
import json
import shutil
import threading
from collections import namedtuple
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import huggingface_hub
import pytest
import torch

from dreamzero_ros import DreamZeroError, Policy
from dreamzero_ros.bringup.doctor.model import check_model
from dreamzero_ros.cli import main
from dreamzero_ros.cli.common import model_parser
from dreamzero_ros.engine.factory import LocalModel, choose_model
from dreamzero_ros.model import driver
from dreamzero_ros.model import hub as downloads
from dreamzero_ros.model.memory import GIB
from dreamzero_ros.robot.profile.loading import load_profile
from dreamzero_ros.runtime import planning
from dreamzero_ros.runtime.gpu_info import GpuInfo
from dreamzero_ros.schema.options import EngineOptions, ModelOptions
from dreamzero_ros.schema.parameters import from_values
from support.reference import RANDOM_CHECKPOINT

NAME = "owner/name"
COMMITS = {"main": "a" * 40, "v1": "b" * 40}


class Hub(BaseHTTPRequestHandler):
    """The three routes that huggingface_hub uses: a model's description, its tree, and a file."""

    def do_GET(self):
        route = unquote(urlsplit(self.path).path).replace(f"/{NAME}", "").strip("/").split("/", 2)
        if route[0] == "resolve":
            body = self.server.files[route[2]]
            self.server.fetched += [(route[1], route[2])] * (self.command == "GET")
            return self._send(body, route[1])
        kind, _, revision = (route[2] if route[2:] else "revision/main").partition("/")
        commit = COMMITS.get(revision, revision)
        files = self.server.files.items()
        tree = [{"path": n, "type": "file", "size": len(x), "oid": _hash(x)} for n, x in files]
        # As on a real mirror, the description has no sizes.
        siblings = [{"rfilename": name} for name, _ in files]
        content = tree if kind == "tree" else {"id": NAME, "sha": commit, "siblings": siblings}
        return self._send(json.dumps(content).encode(), commit)

    do_HEAD = do_GET

    def _send(self, body, commit):
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", f'"{_hash(body)}"')
        self.send_header("X-Repo-Commit", commit)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def log_message(self, *_):
        pass


def _hash(body):
    return hashlib.sha1(b"blob %d\0" % len(body) + body).hexdigest()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        paths = (path for path in RANDOM_CHECKPOINT.rglob("*") if path.is_file())
        server.files = {str(p.relative_to(RANDOM_CHECKPOINT)): p.read_bytes() for p in paths}
        server.files["tensorrt/engine.plan"] = bytes(5_000_000)
        server.fetched = []
        url, constants = f"http://127.0.0.1:{server.server_port}", huggingface_hub.constants
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", url)
        template = url + "/{repo_id}/resolve/{revision}/{filename}"
        for module in (constants, huggingface_hub.file_download):  # Old releases keep a copy.
            monkeypatch.setattr(module, "HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(downloads, "_WORTH_MENTIONING", 1e6)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def weights_fetched(hub):
    return any(name.endswith("safetensors") for _, name in hub.fetched)


def test_a_hub_id_is_described_before_its_weights_are_fetched(hub, caplog):
    assert Policy.from_pretrained(NAME, "cpu").embodiment.tag == "oxe_droid"
    assert hub.fetched[-1] == (COMMITS["main"], "model.safetensors")
    assert not any("tensorrt" in name for _, name in hub.fetched)
    assert f"GB of {NAME} into" in caplog.text
    assert f"licence: see https://huggingface.co/{NAME}" in caplog.text


def test_a_revision_pins_every_file(hub):
    Policy.from_pretrained(NAME, "cpu", revision="v1")
    assert {commit for commit, _ in hub.fetched} == {COMMITS["v1"]}
    with pytest.raises(DreamZeroError, match="is a folder, so revision has no effect"):
        Policy.from_pretrained(RANDOM_CHECKPOINT, "cpu", revision="v1")


def test_a_full_disk_is_refused_before_the_download_but_not_once_that_is_done(hub, monkeypatch):
    usage = namedtuple("Usage", "free")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage(1_000_000))
    with pytest.raises(DreamZeroError, match=r"GB free; make room there, or set HF_HOME"):
        Policy.from_pretrained(NAME, "cpu")
    assert not weights_fetched(hub)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage(2_000_000))
    Policy.from_pretrained(NAME, "cpu")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage(0))
    assert Policy.from_pretrained(NAME, "cpu", revision="v1").embodiment.tag == "oxe_droid"


def pose_as_14b(hub):
    config = json.loads(hub.files["config.json"])
    sizes = {"dim": 5120, "ffn_dim": 13824, "num_heads": 40, "num_layers": 40}
    config["action_head_cfg"]["config"]["diffusion_model_cfg"] |= sizes
    hub.files["config.json"] = json.dumps(config).encode()


def test_a_gpu_too_small_is_refused_before_the_download(hub, monkeypatch):
    pose_as_14b(hub)
    monkeypatch.setattr(planning, "read_gpu_info", lambda _: GpuInfo("small", (8, 6), 11 * GIB))
    with pytest.raises(DreamZeroError, match=r"the GPU has 11\.0 GiB free, but resident needs"):
        Policy.from_pretrained(NAME, "cpu", "bfloat16")
    assert not weights_fetched(hub)


def test_a_host_too_small_is_refused_before_the_download(hub, monkeypatch):
    pose_as_14b(hub)
    monkeypatch.setattr(planning, "host_bytes", lambda: 24 * GIB)
    with pytest.raises(DreamZeroError, match=r"on the CPU, the model needs \d+\.\d GiB.* has 24"):
        Policy.from_pretrained(NAME, "cpu")
    assert not weights_fetched(hub)


@pytest.mark.parametrize(
    ("build", "supported", "visible", "cause"),
    [
        (None, (13, 0), None, "is a build without CUDA"),
        ("13.0", None, None, "no NVIDIA GPU, or its driver is not installed"),
        ("13.0", (12, 4), None, "driver is too old: it supports CUDA 12.4, and torch .* CUDA 13"),
        ("12.8", (12, 4), "", "CUDA_VISIBLE_DEVICES is ''"),
        ("13.0", (13, 1), None, "driver finds no GPU"),
    ],
)
def test_without_a_usable_gpu_the_cause_is_named_before_the_download(
    hub, monkeypatch, build, supported, visible, cause
):
    pose_as_14b(hub)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(torch.version, "cuda", build)
    monkeypatch.setattr(driver, "_driver_cuda_version", lambda: supported)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    for device in (None, "cuda"):
        with pytest.raises(DreamZeroError, match=cause):
            Policy.from_pretrained(NAME, device)
    assert not weights_fetched(hub)


def test_doctor_downloads_no_weights_and_checks_those_that_are_there(hub):
    def findings():
        model = LocalModel(ModelOptions(checkpoint=NAME, device="cpu"))
        return "\n".join(map(str, check_model(model)))

    assert "are not downloaded yet, so its tensors were not checked" in findings()
    assert not weights_fetched(hub)
    Policy.from_pretrained(NAME, "cpu")
    assert "every tensor is there" in findings()


def test_doctor_plans_a_model_that_is_not_downloaded(hub, monkeypatch):
    pose_as_14b(hub)
    monkeypatch.setattr(planning, "read_gpu_info", lambda _: GpuInfo("small", (8, 6), 11 * GIB))
    model = LocalModel(ModelOptions(checkpoint=NAME, device="cpu", dtype="bfloat16"))
    assert "the GPU has 11.0 GiB free" in str(list(check_model(model)))
    assert not weights_fetched(hub)


def bare_options(robot, *flags):
    return choose_model(
        from_values(EngineOptions, vars(model_parser().parse_args(flags))), load_profile(robot)
    ).options


@pytest.mark.parametrize("robot", ["droid", "fr3"])
def test_with_a_gpu_a_droid_type_robot_gets_the_released_checkpoint(robot, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    options = bare_options(robot, "--revision", "v1")
    assert (options.checkpoint, options.revision) == ("GEAR-Dreams/DreamZero-DROID", "v1")
    with pytest.raises(DreamZeroError, match="no checkpoint was given; set it"):
        bare_options("yam")


def test_without_a_gpu_the_bare_command_points_to_the_demo(capsys):
    assert main(["serve", "--port", "0", "--device", "cpu"]) == 1
    assert (
        "CUDA GPU, but device is cpu. Without one, try `dreamzero demo`" in capsys.readouterr().err
    )
