#include "gpuherd/jobfile/typed_containers.hpp"

#include <algorithm>
#include <array>
#include <span>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/shell/shell_text.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

using Words = std::span<const std::string>;

bool mentions(std::string_view word, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(
      parts, [&](std::string_view part) { return word.find(part) != std::string_view::npos; });
}

bool passes_mask_on(const std::string& word) {
  return is_among(word, {"CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"}) ||
         mentions(word,
                  {"$CUDA_VISIBLE_DEVICES", "${CUDA_VISIBLE_DEVICES", "$ROCR_VISIBLE_DEVICES"});
}

bool asks_docker_for_cards(const std::string& word) {
  return is_among(word, {"--gpus", "nvidia", "--runtime=nvidia"}) ||
         mentions(word, {"--gpus=", "nvidia.com/gpu", "/dev/kfd", "/dev/nvidia",
                         "NVIDIA_VISIBLE_DEVICES=all"});
}

// `words` follow the subcommand. Those after the image are the program's.
bool has_cards_without_mask(Words words) {
  bool has_cards = false;
  bool drops_variables = false;
  for (std::size_t at = 0; at < words.size() && words[at].starts_with('-'); ++at) {
    const std::string& word = words[at];
    has_cards |= is_among(word, {"--nv", "--nvccli", "--rocm"});
    drops_variables |=
        word.starts_with("--")
            ? is_among(word, {"--cleanenv", "--containall", "--compat"})
            : word.find_first_of("eC") != std::string::npos && !word.starts_with("-B");
    if (is_among(word,
                 {"-B", "--bind", "--mount", "--env", "--env-file", "-H", "--home", "--pwd",
                  "--cwd", "-o", "--overlay", "-W", "--workdir", "-S", "--scratch", "--no-mount"}))
      ++at;
  }
  return has_cards && drops_variables;
}

bool escapes(const std::string& script, int depth);

bool escapes(Words words, int depth) {
  const auto program = std::ranges::find_if(words, [](const std::string& word) {
    return !is_assignment(word) && !leads_a_command(word) && !word.starts_with('-') &&
           !is_among(file_name_of(word), {"sudo", "env", "exec", "nohup", "time", "nice"});
  });
  if (program == words.end()) return false;
  const std::string name = file_name_of(*program);
  const Words rest(program + 1, words.end());
  if (is_bourne_shell(name)) {
    return depth < 3 &&
           std::ranges::any_of(
               rest, [&](const std::string& word) { return escapes(word, depth + 1); });
  }
  const auto verb = std::ranges::find_if(
      rest, [](const std::string& word) { return is_among(word, {"run", "exec", "shell"}); });
  if (verb == rest.end() || std::ranges::any_of(words, passes_mask_on)) return false;
  if (is_among(name, {"apptainer", "singularity"}))
    return has_cards_without_mask({verb + 1, rest.end()});
  return name == "nvidia-docker" ||
         (is_among(name, {"docker", "podman", "nerdctl"}) && *verb == "run" &&
          std::ranges::any_of(rest, asks_docker_for_cards));
}

bool escapes(const std::string& script, int depth) {
  const ShellText text(script);
  return std::ranges::any_of(text.commands(), [&](const ShellText::Command& command) {
    std::vector<std::string> words(command.words.size());
    std::ranges::transform(command.words, words.begin(), unquoted);
    return escapes(words, depth);
  });
}

}  // namespace

void refuse_typed_container(const CommandWork& work) {
  const auto names_engine = [](const std::string& word) {
    return mentions(word, {"docker", "podman", "nerdctl", "apptainer", "singularity"});
  };
  if (work.call || std::ranges::none_of(work.arguments, names_engine)) return;
  if (work.shell ? escapes(work.text(), 0) : escapes(work.arguments, 0))
    fail(
        "that container would not keep to the job's cards; give its image as \"container\" or "
        "--container, "
        "and gpuherd starts it with them");
}

}  // namespace gpuherd
