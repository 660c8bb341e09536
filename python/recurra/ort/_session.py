"""InferenceSession."""

from __future__ import annotations

import copy
import dataclasses
import functools
import math
import os
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from recurra import _core
from recurra._core import Cancelled, Error
from recurra._options import Limits, engine_options
from recurra._session import ModelMetadata as ModelMetadata
from recurra.ort import _devices, _errors, _node_args, _process
from recurra.ort._binding import IOBinding
from recurra.ort._model import Model
from recurra.ort._node_args import NodeArg
from recurra.ort._options import RunOptions, SessionOptions
from recurra.ort._values import OrtValue

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from recurra.ort._profile import Profile

# ONNX Runtime has no such bounds, and a program that is written for it could not raise them.
_LIMITS = Limits(max_tensor_bytes=1 << 48, max_loop_trips=1 << 62, max_load_seconds=math.inf)
_MOST_VARIANTS = 8


def _load(source: str | bytes, threads: int) -> _core.Session:
    options = engine_options(threads if threads > 0 else None, limits=_LIMITS)
    try:
        return _core.Session(source, options)
    except Error as error:
        raise _errors.of_loading(error) from None


def _load_variant(
    model: Model, threads: int, fed: frozenset[str], shapeless: frozenset[str]
) -> _core.Session:
    return _load(model.serialize(fed, shapeless), threads)


class InferenceSession:
    """A loaded model, as in ONNX Runtime. Any number of threads may call `run` at once.

    Args:
        path_or_bytes: An ONNX file, or its contents.
        sess_options: See `SessionOptions`.
        providers: Any but the CPU's is passed over, with a warning.
        provider_options: Not used, nor are further keywords.
    """

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Sequence[str | tuple[str, Mapping[Any, Any]]] | None = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
        **kwargs: object,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise TypeError(f"The model is a {type(path_or_bytes).__name__}. Give a path or bytes.")
        if not isinstance(sess_options, SessionOptions | None):
            raise TypeError(f"sess_options is {sess_options!r}. Give a SessionOptions, or None.")
        options = copy.copy(sess_options or SessionOptions())
        _devices.warn_of_absent(providers or options._providers)
        threads = options.intra_op_num_threads
        if not options.use_per_session_threads:
            threads = _process.defaults.threads
        given = path_or_bytes if isinstance(path_or_bytes, bytes) else os.fsdecode(path_or_bytes)
        model = Model(given, dataclasses.replace(options._edits, seed=_process.defaults.seed))
        self._engine = engine = _load(model.source, threads)

        # Packages read these under ONNX Runtime's names.
        self._model_path = given if isinstance(given, str) else None
        self._model_bytes = given if isinstance(given, bytes) else None
        self._sess_options = options
        self._providers = [_devices.CPU_PROVIDER]
        self._inputs_meta = _node_args.describe_inputs(engine)
        self._outputs_meta = _node_args.describe_outputs(engine, model)
        self._overridable_initializers = _node_args.describe_default_inputs(engine, model)

        # Feeding an initializer, or an array for a scalar, takes a variant of the model.
        self._variant = functools.lru_cache(_MOST_VARIANTS)(
            functools.partial(_load_variant, model, threads)
        )
        self._default_inputs = frozenset(engine.default_inputs)
        self._input_names = self._default_inputs.union(info.name for info in engine.inputs)
        self._declared_inputs = functools.cache(model.input_names)
        self._scalar_inputs = [info.name for info in engine.inputs if info.is_scalar]
        if self._default_inputs:
            model.keep()
        if options.optimized_model_filepath:
            _core.write_file(options.optimized_model_filepath, model.serialize())
        self._profile: Profile | None = None
        self._profiling_start_time_ns = 0
        if options.enable_profiling:
            self._start_profile(options.profile_file_prefix)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[NDArray[Any]]:
        """Gives the named outputs, or all of them for None or an empty list.

        Raises:
            ValueError: An input is missing.
            InvalidArgument: A name or a feed does not fit the model.
            Fail: A node has failed, or `run_options.terminate` is set.
        """
        flag = None if run_options is None else run_options._flag
        if flag is not None and flag.is_set:
            raise _errors.of_running(Cancelled())
        # The usual call needs no look at its feeds, which takes as long as a small model.
        if self._profile is None and len(input_feed) == len(self._inputs_meta):
            try:
                return self._engine.run(output_names, input_feed, flag)
            except (Error, Cancelled) as error:
                engine, feeds = self._choose_engine(input_feed)
                if engine is self._engine and len(feeds) == len(input_feed):
                    raise _errors.of_running(error) from None
        engine, feeds = self._choose_engine(input_feed)
        try:
            outputs = engine.run(output_names, feeds, flag)
        except (Error, Cancelled) as error:
            raise _errors.of_running(error) from None
        if (profile := self._profile) is not None:
            profile.record(engine, feeds)
        return outputs

    def _choose_engine(self, input_feed: Mapping[str, Any]) -> tuple[_core.Session, dict[str, Any]]:
        feeds = {name: value for name, value in input_feed.items() if value is not None}
        required = (arg for arg in self._inputs_meta if not arg.type.startswith("optional"))
        if missing := [arg.name for arg in required if arg.name not in feeds]:
            raise ValueError(
                f"Required inputs ({missing}) are missing from input feed ({list(feeds)})."
            ) from None
        if unknown := feeds.keys() - self._input_names:
            # The engine leaves out an input of a type that it lacks, if nothing reads it.
            for name in unknown & self._declared_inputs():
                del feeds[name]
        fed = self._default_inputs.intersection(feeds)
        # ONNX Runtime checks no feed against an empty shape, which some exporters write for "any".
        shapeless = frozenset(
            name for name in self._scalar_inputs if np.size(feeds.get(name, 0)) != 1
        )
        return self._variant(fed, shapeless) if fed or shapeless else self._engine, feeds

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        feeds = {name: value.numpy() for name, value in input_dict_ort_values.items()}
        return [OrtValue(y) for y in InferenceSession.run(self, output_names, feeds, run_options)]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[NDArray[Any]], Any, str], object],
        user_data: object,
        run_options: RunOptions | None = None,
    ) -> None:
        """Runs on another thread, then calls `callback(outputs, user_data, error or "")` there."""
        _, feeds = self._choose_engine(input_feed)

        def work() -> None:
            try:
                outputs, text = InferenceSession.run(self, output_names, feeds, run_options), ""
            except Error as error:
                outputs, text = [], str(error)
            callback(outputs, user_data, text)

        threading.Thread(target=work).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        if iobinding._session is not self:
            raise ValueError("The IOBinding is another session's. Use this one's io_binding().")
        iobinding._run(lambda names, feeds: InferenceSession.run(self, names, feeds, run_options))

    def create_ortvalue_from_shape_and_type(
        self, shape: Sequence[int], element_type: Any, *device: Any, **named_device: Any
    ) -> OrtValue:
        return OrtValue.ortvalue_from_shape_and_type(shape, element_type, *device, **named_device)

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs_meta)

    def get_outputs(self) -> list[NodeArg]:
        """Their shapes are the declared ones, completed and corrected by ONNX's inference."""
        return list(self._outputs_meta)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a default, and need not be fed."""
        return list(self._overridable_initializers)

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(**self._engine.metadata)

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_input_memory_infos(self) -> list[_devices.OrtMemoryInfo]:
        return [_devices.OrtMemoryInfo() for _ in self._inputs_meta]

    def get_output_memory_infos(self) -> list[_devices.OrtMemoryInfo]:
        return [_devices.OrtMemoryInfo() for _ in self._outputs_meta]

    def get_input_epdevices(self) -> list[_devices.OrtEpDevice]:
        return [_devices.OrtEpDevice() for _ in self._inputs_meta]

    def get_providers(self) -> list[str]:
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {name: {} for name in self._providers}

    def set_providers(
        self,
        providers: Sequence[str | tuple[str, Mapping[Any, Any]]] | None = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
    ) -> None:
        _devices.warn_of_absent(providers)

    def enable_fallback(self) -> None:
        """Changes nothing: there is one provider."""

    disable_fallback = enable_fallback

    def _start_profile(self, prefix: str) -> None:
        from recurra.ort._profile import Profile

        self._profile = Profile(prefix)
        self._profiling_start_time_ns = self._profile.start_ns
        self._write_profile = weakref.finalize(self, self._profile.write)

    def end_profiling(self) -> str:
        """Writes the profile and gives the file's name, or "" if none is being taken."""
        if self._profile is None:
            return ""
        self._profile = None
        return self._write_profile() or ""

    def get_profiling_start_time_ns(self) -> int:
        return self._profiling_start_time_ns
