"""The negative CFG branch on a second GPU, in a process of its own.

A pass exchanges under a megabyte, so it goes through host memory with gloo. Unlike NCCL, that
turns a dead peer into an error at once, and it is the same code with and without GPUs.
"""

import os
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from itertools import count
from typing import Any

import torch
from pydantic import TypeAdapter
from safetensors.torch import load, save
from torch import Tensor, distributed

from dreamzero_ros.model.transformer import Transformer
from dreamzero_ros.runtime.planning import RunPlan
from dreamzero_ros.runtime.runners import ImageFeatures, PassInput, Runner, Velocities
from dreamzero_ros.schema import DreamZeroError

PASS_TIMEOUT = timedelta(minutes=10)
"""For one pass, which may have to compile. The motion node gives up on a chunk much sooner."""

_BEGIN, _PREFILL, _DENOISE = range(3)
_FOREVER = timedelta(days=3650)
_READY = "ready\n"


@dataclass(frozen=True)
class PeerConfig:
    """What the second process loads, and how it runs it."""

    folder: str
    base: str | None
    device: str
    dtype: str
    frame_tokens: int
    plan: RunPlan


class _Pipe:
    """One end of the connection between the processes. A message is some integers and tensors."""

    def __init__(self, store: str, rank: int, timeout: timedelta) -> None:
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        self._group: Any = distributed.ProcessGroupGloo(
            distributed.FileStore(store, 2), rank, 2, timeout
        )
        self._other = 1 - rank

    def send(self, numbers: Sequence[int], tensors: Sequence[Tensor]) -> None:
        parts = [torch.tensor(numbers, dtype=torch.int64), *tensors]
        data = bytearray(save({str(i): x.cpu().contiguous() for i, x in enumerate(parts)}))
        for message in (torch.tensor([len(data)]), torch.frombuffer(data, dtype=torch.uint8)):
            self._group.send([message], self._other, 0).wait()

    def receive(self, device: torch.device) -> tuple[list[int], list[Tensor]]:
        size = torch.zeros(1, dtype=torch.int64)
        self._group.recv([size], self._other, 0).wait()
        data = torch.empty(int(size), dtype=torch.uint8)
        self._group.recv([data], self._other, 0).wait()
        parts = load(data.numpy().tobytes())
        return parts["0"].tolist(), [parts[str(i)].to(device) for i in range(1, len(parts))]


class Peer:
    """The second GPU's process. It starts loading at once, and ends when this object does."""

    def __init__(self, peer_config: PeerConfig) -> None:
        self._folder = tempfile.TemporaryDirectory()
        self._store = f"{self._folder.name}/store"
        command = [
            sys.executable,
            "-m",
            "dreamzero_ros.runtime.second_gpu",
            self._store,
            TypeAdapter(PeerConfig).dump_json(peer_config).decode(),
        ]
        # In a session of its own, so that Ctrl-C reaches it through us.
        self.process = subprocess.Popen(
            command, stdout=subprocess.PIPE, text=True, start_new_session=True
        )
        weakref.finalize(self, _end, self.process)
        self._names = count()
        self.runners = weakref.WeakValueDictionary[int, _RemoteRunner]()

    def connect(self) -> None:
        """Wait until the process has loaded its weights."""
        assert self.process.stdout is not None
        if _READY not in self.process.stdout:
            raise DreamZeroError("the second GPU's process ended while loading; its error is above")
        self._pipe = _Pipe(self._store, 0, PASS_TIMEOUT)

    def runner(self) -> Runner:
        name = next(self._names)
        self.runners[name] = runner = _RemoteRunner(self, name)
        return runner

    @contextmanager
    def pipe(self) -> Iterator[_Pipe]:
        """The connection. If it fails, the process is ended and the user is told."""
        try:
            yield self._pipe
        except RuntimeError as error:
            self.process.kill()
            raise DreamZeroError(
                "the second GPU's process died or froze; restart the node"
            ) from error


def _end(process: "subprocess.Popen[str]") -> None:
    process.kill()
    process.communicate()


class _RemoteRunner:
    """A `Runner` whose KV cache is on the second GPU."""

    def __init__(self, peer: Peer, name: int) -> None:
        self._peer = peer
        self._name = name
        self._reply_pending = False

    def begin(self, text: Tensor | None, image: ImageFeatures) -> None:
        tensors = [image.features] if text is None else [image.features, text]
        self._send([_BEGIN, self._name, *self._peer.runners], tensors)

    def prefill(self, video: Tensor, start_frame: int) -> None:
        self._send([_PREFILL, self._name, start_frame], [video])

    def start(self, given: PassInput) -> Callable[[], Velocities]:
        self._send([_DENOISE, self._name, given.start_frame], given.tensors)
        self._reply_pending = True
        return lambda: self._collect(given.tensors[0].device)

    def buffers(self) -> list[Tensor]:
        return []

    def discard_reply(self) -> None:
        """Read a reply that is still owed, because the first GPU's own pass failed meanwhile."""
        if self._reply_pending:
            self._collect(torch.device("cpu"))

    def _send(self, numbers: Sequence[int], tensors: Sequence[Tensor]) -> None:
        for runner in self._peer.runners.values():
            runner.discard_reply()
        with self._peer.pipe() as pipe:
            pipe.send(numbers, tensors)

    def _collect(self, device: torch.device) -> Velocities:
        self._reply_pending = False
        with self._peer.pipe() as pipe:
            video, actions = pipe.receive(device)[1]
        return video, actions


@torch.no_grad()
def serve(
    store: str, transformer: Transformer, new_runner: Callable[[], Runner], device: torch.device
) -> None:
    """The second process's loop, which runs the passes. It returns when the first has gone."""
    print(end=_READY, flush=True)
    pipe = _Pipe(store, 1, _FOREVER)
    runners: dict[int, Runner] = {}
    while True:
        try:
            (command, name, *numbers), tensors = pipe.receive(device)
        except RuntimeError:
            return
        if command == _BEGIN:
            runners = {alive: runners[alive] for alive in numbers if alive in runners}
            runners[name] = runners.get(name) or new_runner()
            features, *text = tensors
            runners[name].begin(text[0] if text else None, ImageFeatures(features, transformer))
        elif command == _PREFILL:
            runners[name].prefill(tensors[0], numbers[0])
        else:
            pipe.send([], runners[name].start(PassInput(numbers[0], tuple(tensors)))())
