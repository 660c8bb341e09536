"""PopART's optimizers: settings by default and per tensor, for the engine to apply."""

from __future__ import annotations

import abc
import dataclasses
import enum
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any, ClassVar, TypeAlias

from popart._engine import UpdateSettings, update_rule
from popart._errors import popart_exception
from recurra import _core

AdamMode = enum.Enum("AdamMode", "Adam AdamNoBias Lamb LambNoBias AdaMax")
WeightDecayMode = enum.Enum("WeightDecayMode", "Decay L2Regularization")
SGDAccumulatorAndMomentum = enum.Enum("SGDAccumulatorAndMomentum", "Combined Separate")


class OptimizerValue:
    """A number, and whether `updateOptimizerFromHost` must leave it alone."""

    def __init__(self, val: float | tuple[float, bool], isConst: bool = True) -> None:
        pair: tuple[Any, ...] = tuple(val) if isinstance(val, tuple | list) else (val, isConst)
        if len(pair) != 2 or not isinstance(pair[0], Real):
            raise popart_exception(f"An optimizer value is {val!r}. Give (number, isConst).")
        self._val: float = float(pair[0])
        self._is_const: bool = bool(pair[1])

    def val(self) -> float:
        return self._val

    def isConst(self) -> bool:
        return self._is_const


Values: TypeAlias = Mapping[str, OptimizerValue | tuple[float, bool] | float]


@dataclasses.dataclass
class OptimizerValueMap:
    """One setting: its default, and its values for certain tensors."""

    default: OptimizerValue
    specifics: dict[str, OptimizerValue] = dataclasses.field(default_factory=dict)

    def get(self, id: str) -> OptimizerValue:
        return self.specifics.get(id, self.default)

    def getDefault(self) -> OptimizerValue:
        return self.default


@dataclasses.dataclass(frozen=True)
class ClipNormSettings:
    """Scales the gradients of some weights, or of all for None, to a norm of at most `maxNorm`."""

    weightIds: Sequence[str] | None
    maxNorm: float

    @staticmethod
    def clipWeights(weightIds: Sequence[str], maxNorm: float) -> ClipNormSettings:
        return ClipNormSettings(weightIds, maxNorm)

    @staticmethod
    def clipAllWeights(maxNorm: float) -> ClipNormSettings:
        return ClipNormSettings(None, maxNorm)


class Optimizer(abc.ABC):
    """Takes "defaultLearningRate" and the like; `insertSpecific` takes "learningRate"."""

    _DEFAULTS: ClassVar[dict[str, float]]

    def __init__(self, values: Values | None, clipping: Iterable[ClipNormSettings]) -> None:
        defaults = self._DEFAULTS | {"lossScaling": 1}
        self._maps = {name: OptimizerValueMap(OptimizerValue(v)) for name, v in defaults.items()}
        self._clipping = list(clipping)
        keys = {f"default{name[0].upper()}{name[1:]}": name for name in self._DEFAULTS}
        keys |= {
            name: name for name in ("lossScaling", "nesterov", "maxWeightNorm") if name in defaults
        }
        for name, value in self._parse(values or {}, keys).items():
            self._maps[name].default = value

    def _parse(self, values: Values, keys: Mapping[str, str]) -> dict[str, OptimizerValue]:
        if not isinstance(values, Mapping):
            raise popart_exception(f"Give {type(self).__name__} a dict, not {values!r}.")
        for key in values.keys() - keys.keys():
            raise popart_exception(
                f"Invalid {type(self).__name__} key {key!r}. The allowed keys are {list(keys)}."
            )
        return {
            keys[key]: value if isinstance(value, OptimizerValue) else OptimizerValue(value)
            for key, value in values.items()
        }

    def insertSpecific(self, id: str, values: Values) -> None:
        """Gives one weight settings of its own."""
        for name, value in self._parse(values, {name: name for name in self._DEFAULTS}).items():
            self._maps[name].specifics[id] = value

    def learningRates(self) -> OptimizerValueMap:
        return self._maps["learningRate"]

    def weightDecays(self) -> OptimizerValueMap:
        return self._maps["weightDecay"]

    def lossScaling(self) -> OptimizerValue:
        return self._maps["lossScaling"].default

    def getLossScalingVal(self) -> float:
        return self.lossScaling().val()

    @abc.abstractmethod
    def _rule(self, values: Mapping[str, float]) -> _core.UpdateRule: ...

    @abc.abstractmethod
    def family(self) -> str:
        """Optimizers of one family keep the same state, so one can replace another."""

    def update_settings(self, weights: Iterable[str]) -> UpdateSettings:
        """The settings in the engine's terms, for a model with these weights."""
        known = set(weights)
        groups = [known if c.weightIds is None else set(c.weightIds) for c in self._clipping]
        for id in set().union(*groups, *(entry.specifics for entry in self._maps.values())) - known:
            raise popart_exception(f"The optimizer names {id!r}, which is no weight of the model.")
        if sum(map(len, groups)) != len(set().union(*groups)):
            raise popart_exception("A weight is in two ClipNormSettings. Put it in one.")
        return UpdateSettings(
            rule=lambda id: self._rule({k: entry.get(id).val() for k, entry in self._maps.items()}),
            loss_scale=self.getLossScalingVal(),
            clipping=[
                (sorted(group), clip.maxNorm)
                for group, clip in zip(groups, self._clipping, strict=True)
                if group
            ],
        )

    def check_replacement(self, new: Optimizer, weights: Iterable[str]) -> None:
        """Raises if `new` is of another family, or changes a value that is constant."""
        if new.family() != self.family():
            raise popart_exception(
                f"The optimizer {new.family()} cannot replace {self.family()}. Make a new session."
            )
        for id in weights:
            for name, entry in self._maps.items():
                old, value = entry.get(id), new._maps[name].get(id).val()
                if old.isConst() and value != old.val():
                    raise popart_exception(
                        f"Can not replace the constant {name} of {id!r}, {old.val()}, by {value}. "
                        "Give it as (value, False) when the session is made."
                    )


class SGD(Optimizer):
    """v = momentum * v + (1 - dampening) * (g + weightDecay * w); w -= learningRate * v.

    The arguments after the second, and velocity scaling, only choose how an IPU stores v.
    """

    _DEFAULTS: ClassVar[dict[str, float]] = {
        "learningRate": 0.1,
        "weightDecay": 0,
        "momentum": 0,
        "dampening": 0,
        "velocityScaling": 1,
        "nesterov": 0,
    }

    def __init__(
        self,
        values: Values | None = None,
        clip_norm_settings: Iterable[ClipNormSettings] = (),
        accumulatorAndMomentum: SGDAccumulatorAndMomentum | None = None,
        accumType: object = None,
        accl1Type: object = None,
        debugContext: object = "",
    ) -> None:
        super().__init__(values, clip_norm_settings)

    def momentums(self) -> OptimizerValueMap:
        return self._maps["momentum"]

    def dampenings(self) -> OptimizerValueMap:
        return self._maps["dampening"]

    def velocityScalings(self) -> OptimizerValueMap:
        return self._maps["velocityScaling"]

    def family(self) -> str:
        return "SGD"

    def _rule(self, values: Mapping[str, float]) -> _core.UpdateRule:
        return update_rule(
            _core.OptimizerKind.SGD,
            lr=values["learningRate"],
            weight_decay=values["weightDecay"],
            momentum=values["momentum"],
            dampening=values["dampening"],
            dampen_first_step=True,
            nesterov=bool(values["nesterov"] and values["momentum"]),
        )


class ConstSGD(SGD):
    """SGD whose settings never change."""

    def __init__(
        self,
        learning_rate: float,
        weight_decay: float = 0,
        loss_scaling: float = 1,
        clip_norm_settings: Iterable[ClipNormSettings] = (),
    ) -> None:
        values = {
            "defaultLearningRate": learning_rate,
            "defaultWeightDecay": weight_decay,
            "lossScaling": loss_scaling,
        }
        super().__init__(values, clip_norm_settings)


class Adam(Optimizer):
    """Adam, LAMB or AdaMax. By default weight decay shrinks the weights, as in AdamW.

    The types and `scaled_optimizer_state` only choose how an IPU stores the moments.
    """

    _DEFAULTS: ClassVar[dict[str, float]] = {
        "learningRate": 0.1,
        "weightDecay": 0,
        "beta1": 0.9,
        "beta2": 0.999,
        "eps": 1e-6,
        "maxWeightNorm": 10,
    }

    def __init__(
        self,
        values: Values | None = None,
        mode: AdamMode = AdamMode.Adam,
        weight_decay_mode: WeightDecayMode = WeightDecayMode.Decay,
        accum_type: object = None,
        accl1_type: object = None,
        accl2_type: object = None,
        clip_norm_settings: Iterable[ClipNormSettings] = (),
        scaled_optimizer_state: bool = False,
        debugContext: object = "",
    ) -> None:
        super().__init__(values, clip_norm_settings)
        if not isinstance(mode, AdamMode) or not isinstance(weight_decay_mode, WeightDecayMode):
            raise popart_exception(
                f"The modes are {mode!r} and {weight_decay_mode!r}. Give an AdamMode and a "
                "WeightDecayMode."
            )
        self._mode = mode
        self._decoupled = weight_decay_mode is WeightDecayMode.Decay

    def beta1s(self) -> OptimizerValueMap:
        return self._maps["beta1"]

    def beta2s(self) -> OptimizerValueMap:
        return self._maps["beta2"]

    def epss(self) -> OptimizerValueMap:
        return self._maps["eps"]

    def maxWeightNorms(self) -> OptimizerValueMap:
        return self._maps["maxWeightNorm"]

    def family(self) -> str:
        return self._mode.name

    def _rule(self, values: Mapping[str, float]) -> _core.UpdateRule:
        kind = _core.OptimizerKind.AdamW if self._decoupled else _core.OptimizerKind.Adam
        is_lamb = self._mode in (AdamMode.Lamb, AdamMode.LambNoBias)
        return update_rule(
            _core.OptimizerKind.LAMB if is_lamb else kind,
            lr=values["learningRate"],
            weight_decay=values["weightDecay"],
            beta1=values["beta1"],
            beta2=values["beta2"],
            eps=values["eps"],
            bias_correction=self._mode not in (AdamMode.AdamNoBias, AdamMode.LambNoBias),
            max_weight_norm=values["maxWeightNorm"],
            adamax=self._mode is AdamMode.AdaMax,
            coupled_decay=not self._decoupled,
        )
