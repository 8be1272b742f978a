"""Let a run clear up its jobs, whichever signal ends it."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import FrameType

_TERMINATIONS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


def unwinding_on_termination() -> AbstractContextManager[None]:
    """Make SIGTERM and a closed terminal leave through `finally`, unless they are handled."""

    def leave(number: int, frame: FrameType | None) -> None:
        raise SystemExit(128 + number)

    fatal = [number for number in _TERMINATIONS if signal.getsignal(number) == signal.SIG_DFL]
    return _handled(fatal, leave)


def uninterrupted() -> AbstractContextManager[None]:
    """Ignore Ctrl-C and terminations, for a short step that must not be left half done."""
    return _handled([signal.SIGINT, *_TERMINATIONS], signal.SIG_IGN)


def ctrl_c_kept() -> AbstractContextManager[None]:
    """Put back on leaving whatever Ctrl-C did before."""
    return _handled([signal.SIGINT], signal.getsignal(signal.SIGINT))


@contextmanager
def ctrl_c_put_off() -> Iterator[None]:
    """Act on Ctrl-C only when leaving, unless it is pressed a second time."""
    usual, pressed = signal.getsignal(signal.SIGINT), []

    def put_off(number: int, frame: FrameType | None) -> None:
        pressed.append(number)
        signal.signal(number, usual)

    with _handled([signal.SIGINT] if callable(usual) else [], put_off):
        yield
    if pressed:
        signal.raise_signal(signal.SIGINT)


@contextmanager
def _handled(
    numbers: list[int], handler: Callable[[int, FrameType | None], object] | int | None
) -> Iterator[None]:
    ours = threading.current_thread() is threading.main_thread()  # No other may set a handler.
    before = {number: signal.signal(number, handler) for number in numbers if ours}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)
