"""The operator's terminal, which is read key by key and never waited for."""

import codecs
import os
import select
import signal
import sys
import termios
import tty
from collections.abc import Callable
from contextlib import ExitStack, suppress

from dreamzero_ros.schema import DreamZeroError
from dreamzero_ros.utils.text import printable

_END_OF_INPUT = "\x04"


class Leaving(Exception):
    """The operator has quit or gone, or a signal asks the process to end."""


class Console:
    """Takes keys and notes. While it waits for them it calls `idle`, which must pause briefly."""

    def __init__(self, descriptor: int | None, stack: ExitStack) -> None:
        """With None for the terminal's descriptor, nobody attends and no key ever comes."""
        self._descriptor = descriptor
        self._decoder = codecs.getincrementaldecoder(sys.getdefaultencoding())("replace")
        self._signalled = False
        self._editing = False
        if descriptor is not None:
            if not os.isatty(descriptor):
                raise DreamZeroError(
                    "the operator's keys need a terminal; use `ssh -t`, or for a simulator "
                    "give --unattended"
                )
            self._usual_mode = termios.tcgetattr(descriptor)
            tty.setcbreak(descriptor)
            stack.callback(self._restore)
            # After Ctrl-Z the shell leaves its own mode, in which a stop would wait for Enter.
            _handle(signal.SIGCONT, self._take_single_keys, stack)
        # An exception from a handler could strike anywhere, such as in the request to stop.
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            _handle(number, self._on_signal, stack)

    @property
    def attended(self) -> bool:
        return self._descriptor is not None

    def say(self, text: str = "", end: str = "\n") -> None:
        with suppress(OSError):  # A closed terminal is noticed when it is read.
            print(printable(text), end=end, flush=True)

    def check(self) -> None:
        """Raise `Leaving` if a signal has come."""
        if self._signalled:
            raise Leaving

    def typed(self) -> str:
        """What was typed since the last call. Raises `Leaving` after a signal or a hang-up."""
        self.check()
        if self._descriptor is None or not select.select([self._descriptor], [], [], 0)[0]:
            return ""
        try:
            data = os.read(self._descriptor, 4096)
        except OSError:
            raise Leaving from None
        text = self._decoder.decode(data)
        if not data or _END_OF_INPUT in text:
            raise Leaving
        return text

    def choose(self, prompt: str, keys: str, idle: Callable[[], object]) -> str:
        """Wait for one of `keys`, or return "" once `idle` returns something true.

        What was typed before the prompt does not count, and neither does a paste or the several
        characters of an arrow key. So the robot moves only for a key that was meant for that.
        """
        while self.typed():
            pass
        self.say(prompt)
        while not idle():
            key = self.typed().lower()
            if len(key) == 1 and key in keys:
                return key
        return ""

    def line(self, prompt: str, idle: Callable[[], object]) -> str:
        """Read a line, with the terminal's own echo and editing."""
        self._editing = True
        self._restore()
        try:
            self.say(prompt, end="")
            text = ""
            while "\n" not in text:
                idle()
                text += self.typed()
        finally:
            self._editing = False
            self._take_single_keys()
        return printable(text.partition("\n")[0]).strip()

    def _take_single_keys(self, *_: object) -> None:
        assert self._descriptor is not None
        if not self._editing:
            with suppress(termios.error):
                tty.setcbreak(self._descriptor)

    def _restore(self) -> None:
        assert self._descriptor is not None
        with suppress(termios.error):  # The terminal may be gone.
            termios.tcsetattr(self._descriptor, termios.TCSANOW, self._usual_mode)

    def _on_signal(self, *_: object) -> None:
        self._signalled = True


def _handle(number: int, handler: Callable[..., None], stack: ExitStack) -> None:
    stack.callback(signal.signal, number, signal.signal(number, handler))
