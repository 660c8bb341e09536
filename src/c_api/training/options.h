#pragma once

#include "recurra/c_api.h"
#include "recurra/trainer.h"

namespace recurra::c {

OptimizerOptions optimizer_argument(const recurra_optimizer_options* options);
TrainerOptions trainer_options_argument(const recurra_trainer_options* options);

}  // namespace recurra::c
