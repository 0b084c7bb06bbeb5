#pragma once

#include <list>

#include "gpuherd/python/native/pool_process.hpp"

namespace gpuherd::python {

// The hosts of a pool, and which of them gets its next process.
class PoolHosts {
 public:
  // Throws for a host that a pool cannot use, or if none has devices for it.
  explicit PoolHosts(JobOrder& order);

  // How many processes they have room for.
  [[nodiscard]] std::size_t size() const;
  // Nothing for this host.
  [[nodiscard]] std::optional<HostEntry> choose(const std::list<PoolProcess>& processes) const;
  // True if a host that is not being avoided has room.
  [[nodiscard]] bool has_room(const std::list<PoolProcess>& processes) const;
  // It gets no more processes for that long, unless no other is left. False if none is.
  bool avoid(const std::string& name, Clock::duration time);
  [[nodiscard]] bool is_avoiding() const;
  [[nodiscard]] bool are_several() const { return hosts_.size() > 1; }

 private:
  struct Host {
    std::string name;
    std::optional<HostEntry> entry;
    std::size_t size = 0;
    Clock::time_point avoided_until;
  };

  // From 0 to 1, unless it has more processes than room.
  static double load_of(const Host& host, const std::list<PoolProcess>& processes);

  std::vector<Host> hosts_;
};

}  // namespace gpuherd::python
