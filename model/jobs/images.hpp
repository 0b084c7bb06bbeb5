#pragma once

#include "gpuherd/common/posix/environment.hpp"
#include "gpuherd/model/jobs/pins.hpp"

namespace gpuherd {

// Finds the image with the engine that the setting names, or else with one that is installed, and
// pulls it if it is not there yet. Apptainer's go into `folder`. It may take long.
Image pull_image(const std::string& name, const std::string& engine_setting,
                 const Environment& submitter, const std::string& folder);

}  // namespace gpuherd
