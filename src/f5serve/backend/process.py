"""The life of a model's process: its settings, its socket to the launcher and the tuning of its interpreter."""

import gc
import json
import logging
import sys
import threading
from collections.abc import Callable, Mapping

from f5serve.backend.control import LOG_PREFIX, ControlClient
from f5serve.backend.parameters import read_parameters, read_settings
from f5serve.core.allocator import keep_freed_memory
from f5serve.core.logs import Logs
from f5serve.core.settings import Settings

_SWITCH_SECONDS = 0.00005  # the engine's thread may wait this long for the GIL some thirty times in each step
_COLLECT_SECONDS = 1.0
# Under `serve`, the build has already said what is loaded, and any doubt about it.
_SAID_BY_THE_BUILD = (
    "f5serve.checkpoint",
    "f5serve.families",
    "f5serve.vocoders",
    "f5serve.engine.registry",
    "f5serve.text.files",
    "f5serve.text.lexicon_file",
)


class ModelProcess:
    """Triton calls `initialize` and `finalize`, and a subclass adds `execute`."""

    def initialize(self, arguments: Mapping[str, str]) -> None:
        self.name = arguments["model_name"]
        self.control = ControlClient(self.name)
        # Every thread here has requests that rely on it.
        threading.excepthook = lambda thread: self.control.fail(thread.exc_value or thread.exc_type())
        keep_freed_memory()
        try:
            self._open_log()
            parameters = read_parameters(json.loads(arguments["model_config"]))
            self.load(read_settings(parameters), parameters)
        except Exception as error:
            self.control.fail(error)
            raise
        gc.collect()
        gc.freeze()  # a full collection of PyTorch's objects would stop every thread for 100 ms
        self._finalized = threading.Event()
        threading.Thread(target=self._collect, name="f5serve-gc", daemon=True).start()
        sys.setswitchinterval(_SWITCH_SECONDS)
        self.control.run_commands(self.commands())

    def finalize(self) -> None:
        self.control.close()
        self._finalized.set()

    def load(self, settings: Settings, parameters: Mapping[str, str]) -> None:
        raise NotImplementedError

    def commands(self) -> dict[str, Callable[[], None]]:
        """What the launcher may ask for."""
        return {}

    def _open_log(self) -> None:
        Logs.inherited().install(LOG_PREFIX if self.control.connected else "")
        if self.control.connected:
            for name in _SAID_BY_THE_BUILD:
                logging.getLogger(name).setLevel(logging.ERROR)

    def _collect(self) -> None:
        """A failed request's error and its traceback form a cycle that holds its clip.

        Python's own collections go by the count of objects, and would let gigabytes gather.
        """
        while not self._finalized.wait(_COLLECT_SECONDS):
            gc.collect()
