#pragma once

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/text/units.hpp"
#include "gpuherd/common/wire/codec.hpp"
#include "gpuherd/model/jobs/job.hpp"

namespace gpuherd {

// Refuses a submission that outgrows a message while it is still being made.
class SizeBudget {
 public:
  void charge(const JobSpec& job) { charge(encode(job).size(), "jobs"); }

  void charge(std::uint64_t bytes, const char* what) {
    bytes_ += bytes;
    if (bytes_ > kMaxMessageBytes)
      fail("the {} expand to more than the limit of {}", what, format_size(kMaxMessageBytes));
  }

 private:
  std::uint64_t bytes_ = 0;
};

}  // namespace gpuherd
