#pragma once

#include <set>

#include "gpuherd/hosts/head/host.hpp"
#include "gpuherd/model/places.hpp"

namespace gpuherd {

// Packs recorded code beside the loop, and sends it over the connection that has asked for it.
class CodeSender {
 public:
  CodeSender(const StateFolder& folder, EventLoop& loop, const Scheduler& scheduler,
             std::function<Host&(NodeId)> host_of)
      : folder_(folder), loop_(loop), scheduler_(scheduler), host_of_(std::move(host_of)) {}

  void send(const Host& host, const std::string& id);

 private:
  const StateFolder& folder_;
  EventLoop& loop_;
  const Scheduler& scheduler_;
  std::function<Host&(NodeId)> host_of_;
  std::set<std::tuple<NodeId, std::uint64_t, std::string>> packing_;  // by connection and code
};

}  // namespace gpuherd
