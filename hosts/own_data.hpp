// A host may have its own copy of a project's data, which a job must find to be the same.
#pragma once

#include <set>

#include "gpuherd/hosts/host_protocol.hpp"

namespace gpuherd {

// Where the job comes from: gives the newest of its small files their digests.
void add_digests(Journey& journey, const std::string& root);

// On the host, where `code` has the paths of the job's code. Throws if a folder of inputs differs.
// Returns the folders of outputs that do, which the job must not see.
std::vector<std::string> compare_own_data(const Journey& journey, const std::string& root,
                                          const std::set<std::string>& code);

}  // namespace gpuherd
