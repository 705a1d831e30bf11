// The driver that each toolkit and compression mode needs. tests/packaging tries this build's case on a mock driver.

#include "backends/cuda/device/driver_versions.h"

#include <gtest/gtest.h>

#include <string>

#include "base/error.h"

namespace keel::cuda {
namespace {

std::string refusal(int driver, int toolkit, const char* compression) {
  try {
    require_driver(driver, toolkit, compression);
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

TEST(DriverVersions, EachModeNamesItsLeastDriver) {
  struct Case {
    int toolkit;
    const char* compression;
    int least;
    const char* advice;
  };
  for (const Case& each : {Case{12090, "none", 12030, "driver 545"},
                           {12090, "speed", 12030, "driver 545"},
                           {12090, "balance", 12040, "driver 550"},
                           {12080, "size", 12040, "driver 550"},
                           {13000, "none", 13000, "driver 580"},
                           {13010, "size", 13000, "driver 580"},
                           {14020, "size", 14000, "driver for CUDA 14.0"}}) {
    EXPECT_EQ(refusal(each.least, each.toolkit, each.compression), "");
    for (const int driver : {each.least - 10, 11080}) {
      const std::string message = refusal(driver, each.toolkit, each.compression);
      EXPECT_NE(message.find(each.advice), std::string::npos) << message;
    }
  }
}

TEST(DriverVersions, AnotherModeIsOfferedOnlyWhereItHelps) {
  EXPECT_NE(refusal(12030, 12090, "size").find("COMPRESSION=speed"), std::string::npos);
  EXPECT_EQ(refusal(12020, 12090, "size").find("COMPRESSION"), std::string::npos);
  EXPECT_EQ(refusal(12030, 13000, "size").find("COMPRESSION"), std::string::npos);
}

}  // namespace
}  // namespace keel::cuda
