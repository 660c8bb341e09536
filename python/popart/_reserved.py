"""The prefixes of the ids that PopART gives the tensors which it adds to a model."""

from __future__ import annotations

from collections.abc import Callable

_SPELLED_ALIKE = (
    "Accl Accl1 Accl2 Accl3 Accum AdamUpdater LambR1Sq LambR2Sq RemoteArg Restored Stashed Step "
    "UpdatedVar"
)
# Each has a default, and a value for specific weights.
_SETTINGS = (
    "adamBeta1 adamBeta2 adamEps dampeningScaleFactor1 learningRate lossScaling maxWeightNorm "
    "scaledLearningRate0 scaledLearningRate1 scaledMomentum1 scaledWeightDecay1 step weightDecay "
    "weightDecayScaleFactor0"
)
_PREFIXES = {
    "AcclFinalOut": "AcclOutOfAcclUpdate___",
    "AcclToReduce": "AcclIntoReduce___",
    "AcclToUpdate": "AcclIntoUpdate___",
    "AutomaticLossScale": "AutomaticLossScaleProxy___",
    "FinalReducedGrad": "FinalReducedGradient___",
    "LossScaling": "lossScaling_",
    "RandomSeed": "randomSeed___",
    "SeedModifier": "randomSeedModifier___",
    **{name: f"{name}___" for name in _SPELLED_ALIKE.split()},
    **{
        f"{kind.title()}{name[0].upper()}{name[1:]}": f"{name}___{kind}___"
        for name in _SETTINGS.split()
        for kind in ("default", "specific")
    },
}


def _giving(prefix: str) -> Callable[[], str]:
    return lambda: prefix


PREFIX_FUNCTIONS = {f"reserved{name}Prefix": _giving(text) for name, text in _PREFIXES.items()}
