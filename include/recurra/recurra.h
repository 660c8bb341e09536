#pragma once

#include "recurra/error.h"
#include "recurra/options.h"
#include "recurra/session.h"
#include "recurra/stream.h"
#include "recurra/tensor.h"
#include "recurra/trainer.h"
