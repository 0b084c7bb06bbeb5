// Internal to the library.
#pragma once

#include <optional>

#include "gpuherd/common/wire/channel.hpp"
#include "gpuherd/model/places.hpp"
#include "gpuherd/model/protocols/client_protocol.hpp"

namespace gpuherd {

// A dispatcher that has answered our Hello.
struct Connection {
  Channel channel;
  Welcome welcome;
  bool started_it = false;

  // Starts one if none runs. Of several clients that do so at once, all get the same.
  static Connection open(const StateFolder& folder,
                         const Environment& environment = Environment::current(),
                         const std::vector<std::string>& arguments = {});
  // If none runs but commands do, starts one that starts no job.
  static std::optional<Connection> open_to_end_commands(const StateFolder& folder);
  // It may be of any version, so that it can always be stopped.
  static std::optional<Connection> open_if_running(const StateFolder& folder);
  // The next reply. If it `is_due` at once, has `on_silence` told when it is long in coming.
  Reply receive(bool is_due = true);
  // Until there is something to read, or `interrupt` is readable. Whether it is the first.
  [[nodiscard]] bool await_news(bool is_due, int interrupt = -1) const;
  static inline void (*on_silence)(std::string_view message) = nullptr;

  // Throws if the dispatcher's cards are not the ones that this process has been given.
  void refuse_other_devices() const;

  // Throws unless the dispatcher is of this client's version.
  void check_version() const;
};

}  // namespace gpuherd
