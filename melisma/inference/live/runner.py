"""Running a compiled step in ONNX Runtime. It needs no torch."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnxruntime

STATE, NEXT = "state.", "next."  # the prefixes of an input, and of the output that becomes it


def open_graph(graph: bytes | Path) -> onnxruntime.InferenceSession:
    """On one thread, since a step's operations are too small to share out."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])


class Runner:
    """Fill `audio`, `shift` and `bandwidth`, call it, and read `output` and `pitch`. A step allocates nothing.

    There are two copies of the state, which take turns at being read and written.
    """

    def __init__(self, graph: bytes | Path) -> None:
        self._session, self._singer = open_graph(graph), dict[str, np.ndarray]()
        ports = {each.name: each.shape for each in self._session.get_inputs() + self._session.get_outputs()}
        self.audio, self.shift, self.bandwidth, self.output, self.pitch = (
            np.zeros(ports[name], np.float32) for name in ("audio", "shift", "bandwidth", "output", "pitch")
        )
        shapes = {name.removeprefix(STATE): shape for name, shape in ports.items() if name.startswith(STATE)}
        self._states = [{name: np.zeros(shape, np.float32) for name, shape in shapes.items()} for _ in range(2)]
        self._bindings = [self._bound(*states) for states in (self._states, self._states[::-1])]

    def sing_as(self, singer: Mapping[str, np.ndarray]) -> None:
        self._singer = dict(singer)  # a binding keeps no array alive
        for binding in self._bindings:
            for name, value in self._singer.items():
                binding.bind_cpu_input(name, value)

    def take_over(self, other: "Runner") -> None:
        """Go on from where another step of the same voice and timing is, in all the state that they share."""
        for name, value in self._states[0].items():
            value[...] = other._states[0].get(name, 0)

    def __call__(self) -> None:
        self._session.run_with_iobinding(self._bindings[0])
        self._bindings.reverse()
        self._states.reverse()

    def _bound(self, before: Mapping[str, np.ndarray], after: Mapping[str, np.ndarray]) -> onnxruntime.IOBinding:
        binding, wrapped = self._session.io_binding(), onnxruntime.OrtValue.ortvalue_from_numpy
        inputs = {"audio": self.audio, "shift": self.shift, "bandwidth": self.bandwidth}
        for name, value in (inputs | {STATE + name: value for name, value in before.items()}).items():
            binding.bind_ortvalue_input(name, wrapped(value))
        outputs = {"output": self.output, "pitch": self.pitch}
        for name, value in (outputs | {NEXT + name: value for name, value in after.items()}).items():
            binding.bind_ortvalue_output(name, wrapped(value))
        return binding
