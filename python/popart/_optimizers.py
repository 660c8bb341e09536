"""PopART's optimizers: settings by default and per tensor, for the engine to apply."""

from __future__ import annotations

import abc
import copy
import dataclasses
import enum
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np

from popart._engine import UpdateSettings, update_rule
from popart._errors import popart_exception
from popart._saved_state import blend
from popart._tensors import Array
from recurra import _core

AdamMode = enum.Enum("AdamMode", "Adam AdamNoBias Lamb LambNoBias AdaMax")
AdaptiveMode = enum.Enum("AdaptiveMode", "AdaGrad RMSProp CenteredRMSProp AdaDelta")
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

    @abc.abstractmethod
    def _resumed(
        self, tensors: Mapping[str, Array], weight: Array, values: Mapping[str, float]
    ) -> list[Array] | None: ...

    def resumed_state(
        self, id: str, tensors: Mapping[str, Array], weight: Array
    ) -> tuple[int, list[Array]] | None:
        """A weight's state, from PopART's tensors by their prefixes, if they are of this kind."""
        moments = {name: tensor for name, tensor in tensors.items() if name.startswith("Accl")}
        if any(moment.size != weight.size for moment in moments.values()):
            raise popart_exception(
                f"The optimizer's saved state does not fit the weight {id!r} of shape "
                f"{list(weight.shape)}. Load the state that was saved with this model."
            )
        shaped = {**tensors, **{name: m.reshape(weight.shape) for name, m in moments.items()}}
        found = self._resumed(shaped, weight, self._values(id))
        steps = int(tensors["Step"].flat[0]) if "Step" in tensors else 0
        return None if found is None else (steps, found)

    def _values(self, id: str) -> dict[str, float]:
        return {name: entry.get(id).val() for name, entry in self._maps.items()}

    def with_ids(self, ids: Mapping[str, str]) -> Self:
        """A copy that knows some weights by other ids."""
        twin = copy.deepcopy(self)
        for entry in twin._maps.values():
            entry.specifics = {ids.get(id, id): value for id, value in entry.specifics.items()}
        twin._clipping = [
            ClipNormSettings(
                clip.weightIds and [ids.get(id, id) for id in clip.weightIds], clip.maxNorm
            )
            for clip in self._clipping
        ]
        return twin

    def update_settings(self, weights: Iterable[str]) -> UpdateSettings:
        """The settings in the engine's terms, for a model with these weights."""
        known = set(weights)
        groups = [known if c.weightIds is None else set(c.weightIds) for c in self._clipping]
        for id in set().union(*groups, *(entry.specifics for entry in self._maps.values())) - known:
            raise popart_exception(f"The optimizer names {id!r}, which is no weight of the model.")
        if sum(map(len, groups)) != len(set().union(*groups)):
            raise popart_exception("A weight is in two ClipNormSettings. Put it in one.")
        return UpdateSettings(
            rule=lambda id: self._rule(self._values(id)),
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

    def nesterov(self) -> OptimizerValueMap:
        return self._maps["nesterov"]

    def family(self) -> str:
        return "SGD"

    def _resumed(
        self, tensors: Mapping[str, Array], weight: Array, values: Mapping[str, float]
    ) -> list[Array] | None:
        scale, momentum = values["velocityScaling"], values["momentum"]
        if "Accl" in tensors and momentum:
            # The next step's momentum and weight decay are already in it.
            decay = (1 - values["dampening"]) * values["weightDecay"]
            return [blend(1 / (scale * momentum), tensors["Accl"], -decay / momentum, weight)]
        if "Accl1" in tensors and "Accl2" not in tensors:
            return [blend(1 / scale, tensors["Accl1"])]
        return [] if "Accl" in tensors else None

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
        self._has_scaled_state = scaled_optimizer_state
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

    def _resumed(
        self, tensors: Mapping[str, Array], weight: Array, values: Mapping[str, float]
    ) -> list[Array] | None:
        if not {"Accl1", "Accl2"} <= tensors.keys():
            return None
        scale = values["lossScaling"] if self._has_scaled_state else 1
        if "PreviousLossScaling" in tensors:
            scale = float(tensors["PreviousLossScaling"].flat[0])
        power = 1 if self._mode is AdamMode.AdaMax else 2
        return [blend(1 / scale, tensors["Accl1"]), blend(scale**-power, tensors["Accl2"])]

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


class Adaptive(Optimizer):
    """AdaGrad, RMSProp or AdaDelta. The types only choose how an IPU stores the state."""

    _DEFAULTS: ClassVar[dict[str, float]] = {
        "learningRate": 0.01,
        "weightDecay": 0,
        "alpha": 0.99,
        "momentum": 0,
        "eps": 1e-6,
    }

    def __init__(
        self,
        values: Values | None = None,
        mode: AdaptiveMode = AdaptiveMode.RMSProp,
        weight_decay_mode: WeightDecayMode = WeightDecayMode.Decay,
        accum_type: object = None,
        accl1_type: object = None,
        accl2_type: object = None,
        accl3_type: object = None,
        rmsprop_tf_variant: bool = False,
        debugContext: object = "",
    ) -> None:
        super().__init__(values, ())
        if not isinstance(mode, AdaptiveMode) or not isinstance(weight_decay_mode, WeightDecayMode):
            raise popart_exception(
                f"The modes are {mode!r} and {weight_decay_mode!r}. Give an AdaptiveMode and a "
                "WeightDecayMode."
            )
        if rmsprop_tf_variant and "RMSProp" not in mode.name:
            raise popart_exception(f"{mode.name} has no rmsprop_tf_variant. Leave it out.")
        self._mode = mode
        self._decoupled = weight_decay_mode is WeightDecayMode.Decay
        self._as_tensorflow = rmsprop_tf_variant

    def alphas(self) -> OptimizerValueMap:
        return self._maps["alpha"]

    def momentums(self) -> OptimizerValueMap:
        return self._maps["momentum"]

    def epss(self) -> OptimizerValueMap:
        return self._maps["eps"]

    def family(self) -> str:
        return self._mode.name + ("TF" if self._as_tensorflow else "")

    def _resumed(
        self, tensors: Mapping[str, Array], weight: Array, values: Mapping[str, float]
    ) -> list[Array] | None:
        has_two = self._mode in (AdaptiveMode.CenteredRMSProp, AdaptiveMode.AdaDelta)
        if "Accl1" not in tensors or "Step" in tensors or ("Accl2" in tensors) != has_two:
            return None
        velocity = tensors.get("Accl3", np.zeros_like(weight))
        return [velocity, tensors["Accl1"], *([tensors["Accl2"]] if has_two else [])]

    def _rule(self, values: Mapping[str, float]) -> _core.UpdateRule:
        return update_rule(
            _core.OptimizerKind.RMSprop,
            lr=values["learningRate"],
            weight_decay=values["weightDecay"],
            alpha=values["alpha"],
            momentum=values["momentum"],
            eps=values["eps"],
            centered=self._mode is AdaptiveMode.CenteredRMSProp,
            adagrad=self._mode is AdaptiveMode.AdaGrad,
            adadelta=self._mode is AdaptiveMode.AdaDelta,
            decoupled_decay=self._decoupled,
            tensorflow=self._as_tensorflow,
        )
