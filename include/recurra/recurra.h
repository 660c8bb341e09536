#pragma once

#include "recurra/cancel.h"
#include "recurra/error.h"
#include "recurra/inspect.h"
#include "recurra/metadata.h"
#include "recurra/options.h"
#include "recurra/profile.h"
#include "recurra/session.h"
#include "recurra/stream.h"
#include "recurra/stream_pool.h"
#include "recurra/tensor.h"
#include "recurra/trainer.h"
