#include "gpuherd/jobfile/id_placeholder.hpp"

#include <algorithm>

#include "gpuherd/common/json/reading.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/jobfile/placeholders.hpp"

namespace gpuherd {

bool uses_job_id(const JsonValue& keys, bool is_call) {
  bool uses = false;
  for (const JsonValue& member : keys.items) {
    const std::string& key = member.key;
    // A warm process has the same variables for all its calls.
    const bool is_filled = key == "command" || key == "kwargs" || (key == "env" && !is_call);
    const bool stays =
        !is_filled && is_among(key, {"name", "group", "cwd", "env", "input", "output", "args"});
    if (!is_filled && !stays && key != "log" && key != "on_end") continue;

    std::set<std::string> braced;
    collect_braced(member, braced);
    for (const std::string& text : braced) {
      if (text != "id" && Placeholder::of(text).name == "id")
        fail_at(member, "{{{}}} cannot be filled in, since {{id}} takes no format", text);
    }
    if (stays && braced.contains("id"))
      fail_at(member,
              "{{id}} cannot be filled in for \"{}\"; it works in a command with its \"env\", and "
              "in \"kwargs\", \"log\" and \"on_end\"",
              key);
    uses = uses || (is_filled && braced.contains("id"));
  }
  return uses;
}

}  // namespace gpuherd
