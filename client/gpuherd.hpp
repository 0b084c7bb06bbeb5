// The whole library; docs/reference/library.md shows it in use. Include it as
// <gpuherd/gpuherd.hpp>.
#pragma once

#include "gpuherd/client/client.hpp"
#include "gpuherd/client/queue.hpp"
#include "gpuherd/cluster/binding.hpp"
#include "gpuherd/jobfile/job_file.hpp"
