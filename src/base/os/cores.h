#pragma once

namespace recurra {

/// Whether these are Arm cores with the dot product of bytes, which only the system can say.
bool cores_have_sdot();

}  // namespace recurra
