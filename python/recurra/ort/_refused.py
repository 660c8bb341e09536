"""Names that programs import or annotate with, and whose use is an error."""

from typing import NoReturn

from recurra.ort import _errors


def refuse(what: str, mend: str) -> NoReturn:
    raise _errors.NotImplemented(f"Recurra has no {what}. {mend}")


def _refused_class(name: str, mend: str) -> type:
    class Refusing(type):
        def __call__(cls, *_: object, **__: object) -> NoReturn:
            refuse(name, mend)

        def __getattr__(cls, attribute: str) -> object:
            if attribute.startswith("_"):
                raise AttributeError(attribute)
            return cls  # A factory, which refuses when it is called.

    return Refusing(name, (), {"__doc__": f"Refused. {mend}"})


AdapterFormat = _refused_class("AdapterFormat", "Merge the adapter into the model's weights.")
LoraAdapter = _refused_class("LoraAdapter", "Merge the adapter into the model's weights.")
ModelCompiler = _refused_class("ModelCompiler", "Load the ONNX file itself.")
SparseTensor = _refused_class("SparseTensor", "Feed a dense array.")


def register_execution_provider_library(registration_name: str, library_path: str) -> NoReturn:
    refuse("provider libraries", f"Leave out {registration_name}: the CPU runs the whole model.")
