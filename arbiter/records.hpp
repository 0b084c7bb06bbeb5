// What the arbiter keeps on its disk: grants, pauses, and who has used what.

#pragma once

#include <string>
#include <vector>

#include "gpuherd/arbiter/arbiter.hpp"
#include "gpuherd/common/devices/device.hpp"
#include "gpuherd/common/sqlite/sqlite.hpp"

namespace gpuherd {

class Records {
 public:
  Records(const std::string& path, const std::vector<Device>& devices);

  [[nodiscard]] Arbiter::Memory read();
  void write_grants(const Arbiter& arbiter, const std::set<GrantId>& changed);
  void write_pauses(const Arbiter& arbiter);
  void write_use(Arbiter& arbiter);
  // In whole hours, the largest first, and without the users' names.
  [[nodiscard]] std::vector<UsageRow> usage_since(Time since);

 private:
  [[nodiscard]] std::vector<DeviceIndex> find(std::string_view identities) const;
  void add_use(std::int64_t hour, UserId uid, const std::string& name, double seconds);

  Database database_;
  const std::vector<Device>& devices_;
};

}  // namespace gpuherd
