#include "nvidia/drivers.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/format.h"

namespace keel::nvidia {

int driver_for(int cuda) {
  constexpr auto kBranches = std::to_array<std::pair<int, int>>(
      {{9000, 384},  {9010, 390},  {9020, 396},  {10000, 410}, {10010, 418}, {10020, 440}, {11000, 450},
       {11010, 455}, {11020, 460}, {11030, 465}, {11040, 470}, {11050, 495}, {11060, 510}, {11070, 515},
       {11080, 520}, {12000, 525}, {12010, 530}, {12020, 535}, {12030, 545}, {12040, 550}, {12050, 555},
       {12060, 560}, {12070, 565}, {12080, 570}, {12090, 575}, {13000, 580}, {13010, 590}});
  const auto* found = std::ranges::find(kBranches, cuda, &std::pair<int, int>::first);
  return found != kBranches.end() ? found->second : 0;
}

std::string cuda_text(int cuda) { return formatted("{}.{}", cuda / 1000, cuda % 1000 / 10); }

std::string driver_text(int cuda) {
  const int driver = driver_for(cuda);
  return driver != 0 ? formatted("driver {} (CUDA {})", driver, cuda_text(cuda))
                     : "a driver for CUDA " + cuda_text(cuda);
}

}  // namespace keel::nvidia
