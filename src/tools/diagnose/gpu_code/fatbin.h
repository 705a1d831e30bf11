// Fatbins and cubins, for gpu_code.cpp.
#pragma once

#include "tools/diagnose/gpu_code/gpu_code.h"

namespace keelrt::diagnose {

constexpr std::string_view kFatbinMagic{"\x50\xed\x55\xba\x01\x00", 6};

// Adds those in `bytes`. Among embedded data, whatever only starts like one is passed over; elsewhere it is a failure.
void find_fatbins(std::string_view bytes, bool are_embedded, std::vector<Fatbin>& fatbins);

// `attributes` is its section .nv.compat.
GpuImage describe_cubin(std::string_view cubin, std::string_view attributes);

}  // namespace keelrt::diagnose
