"""The duties of a container's first process: to reap orphans, and to pass signals on."""

import os
import signal

_FORWARDED = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2}
_FROM_THE_KEYBOARD = {signal.SIGINT, signal.SIGQUIT}
_SI_KERNEL = 0x80


def fork_under_init() -> None:
    """Returns in a child. The parent stays behind as init, and exits with the child's status.

    Reaping in the command's own process would take exit statuses away from `subprocess`.
    """
    awaited = _FORWARDED | {signal.SIGCHLD}
    earlier = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    command = os.fork()
    if not command:
        signal.pthread_sigmask(signal.SIG_SETMASK, earlier)
        return
    while True:
        got = signal.sigwaitinfo(awaited)
        # The terminal has sent it to the child too, for which a second one means "end at once".
        is_typed = got.si_signo in _FROM_THE_KEYBOARD and got.si_code == _SI_KERNEL
        if got.si_signo in _FORWARDED and not is_typed:
            os.kill(command, got.si_signo)
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == command:
                code = os.waitstatus_to_exitcode(ended[1])
                os._exit(code if code >= 0 else 128 - code)
