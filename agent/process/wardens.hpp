#pragma once

#include <list>

#include "gpuherd/agent/devices/setup.hpp"
#include "gpuherd/common/io/helper.hpp"
#include "gpuherd/model/protocols/keeper_protocol.hpp"
#include "gpuherd/model/protocols/runner_protocol.hpp"

namespace gpuherd {

// Decides which MPS server a job's processes meet, and sees to it that this has a warden.
class Wardens {
 public:
  Wardens(const Setup& setup, EventLoop& loop);

  // Empty if gpuherd can run a server for that device.
  [[nodiscard]] std::string why_no_server(const Device& device) const;
  // Fills in `command.mps`. Returns why a job that has asked for MPS goes without, or nothing.
  std::string prepare(RunCommand& command, const Start& order, const Allocation& allocation);
  // Ends the servers that dead wardens have left.
  void sweep();

 private:
  // Returns its socket.
  std::string warden_for(const std::vector<std::string>& arguments, const Device& device);
  void start(std::vector<std::string> arguments, int listener);

  const Setup& setup_;
  EventLoop& loop_;
  bool has_program_;
  std::list<std::optional<Helper>> helpers_;
};

}  // namespace gpuherd
