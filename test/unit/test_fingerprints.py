"""Weights and profiles are told apart by their content, and not by their place."""

import json
import shutil
from contextlib import closing
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file, save_file

from dreamzero_ros import Policy, Sampling, demo
from dreamzero_ros.engine.remote import RemoteModel
from dreamzero_ros.robot.profile.loading import fingerprint_of, load_profile
from dreamzero_ros.serving.server import Server
from support.robots import profile_text
from support.servers import in_thread


def digest_of(checkpoint, **options):
    return Policy.from_pretrained(checkpoint, "cpu", **options)._pipeline.digest


@pytest.mark.heavy
def test_a_model_is_known_by_every_weight_its_statistics_and_its_prompt(tmp_path):
    usual = digest_of(demo.CHECKPOINT)
    run = tmp_path / "run"
    shutil.copytree(demo.CHECKPOINT, run / "checkpoint-1000")
    assert digest_of(run) == digest_of(run, dtype="bfloat16", memory="int8") == usual
    others = [digest_of(run, prompt="Please {instruction}")]

    newer = shutil.copytree(demo.CHECKPOINT, run / "checkpoint-2000")
    tensors = load_file(demo.CHECKPOINT / "model.safetensors")
    largest = max(tensors.values(), key=torch.numel)
    largest.view(-1)[3] += 0.5
    save_file(tensors, newer / "model.safetensors")
    others.append(digest_of(run))

    path = run / "checkpoint-1000/experiment_cfg/metadata.json"
    metadata = json.loads(path.read_text())
    (robot,) = metadata.values()
    next(iter(robot["statistics"]["action"].values()))["q99"][0] += 0.1
    path.write_text(json.dumps(metadata))
    others.append(digest_of(run / "checkpoint-1000"))
    assert len({usual, *others}) == 4


def test_our_server_tells_its_model_and_its_sampling_at_any_address(pipeline):
    def told(sampling):
        with (
            in_thread(
                Server(replace(pipeline, sampling=sampling)).listening("127.0.0.1", 0)
            ) as url,
            closing(RemoteModel(url).open()) as engine,
        ):
            return engine.fingerprint

    assert told(Sampling()) == told(Sampling()) != told(Sampling("mask4"))


def test_a_profile_is_known_by_what_it_and_its_srdf_say(tmp_path):
    def written(folder, srdf="<robot/>", comment="", **changes):
        (folder := tmp_path / folder).mkdir()
        (folder / "robot.srdf").write_text(srdf)
        text = profile_text("demo", collisions={"srdf": "robot.srdf"}, **changes)
        (folder / "robot.yaml").write_text(comment + text)
        return fingerprint_of(load_profile(folder / "robot.yaml"))

    usual = written("usual")
    assert written("moved", comment="# Ours.\n") == usual
    assert written("edited", control_rate=10) != usual
    assert written("other srdf", srdf="<robot name='a'/>") != usual
