// The values of KEEL_TIER, by which a kernel's source sees which tier of nvidia/architectures.h it is compiled for.
#pragma once

#define KEEL_TIER_FMA 0
#define KEEL_TIER_MMA75 1
#define KEEL_TIER_MMA 2
#define KEEL_TIER_HOPPER 3
