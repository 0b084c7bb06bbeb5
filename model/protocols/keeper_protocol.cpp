#include "gpuherd/model/protocols/keeper_protocol.hpp"

#include "gpuherd/common/error.hpp"
#include "gpuherd/common/posix/tool.hpp"

namespace gpuherd {
namespace {

bool tell_engine(const ContainerHandle& container, std::vector<std::string> words) try {
  words.insert(words.begin(), container.engine);
  words.push_back(container.name);
  return try_tool({.words = std::move(words),
                   .environment = container.variables,
                   .limit = std::chrono::seconds(20)})
             .wait_status == 0;
} catch (const Error&) {
  return false;
}

}  // namespace

bool ContainerHandle::signal(const char* signal_name) const {
  return tell_engine(*this, {"kill", "--signal", signal_name});
}

bool ContainerHandle::remove() const {
  return tell_engine(*this, {"rm", "--force"});
}

}  // namespace gpuherd
