#include "gpuherd/worker/cuda/variables.hpp"

#include <algorithm>
#include <map>
#include <set>

#include <boost/algorithm/string/classification.hpp>
#include <boost/algorithm/string/split.hpp>
#include <boost/core/demangle.hpp>

#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/model/jobs/source_tokens.hpp"

namespace gpuherd::cuda {
namespace {

// An operation and its operands, of which the first is the result.
using Instruction = std::vector<std::string>;

Instruction words_in(const std::string& line) {
  Instruction words;
  boost::algorithm::split(words, line, boost::algorithm::is_any_of(" \t,;()[]{}+"));
  std::erase_if(words, [](const std::string& word) { return word.empty() || word[0] == '@'; });
  return words;
}

class PtxModule {
 public:
  struct Declared {
    bool is_constant = false;
    bool has_value = false;
  };
  struct Accesses {
    bool is_read = false;
    bool is_written = false;
    bool is_passed_on = false;
  };

  explicit PtxModule(const std::string& ptx) {
    std::vector<Instruction>* function = nullptr;
    for (const std::string& line : split(ptx, '\n')) {
      if (!line.starts_with('.')) {
        if (function != nullptr) function->push_back(words_in(line.substr(0, line.find("//"))));
        continue;
      }
      const Instruction words = words_in(line.substr(0, line.find_first_of("[=")));
      const auto has = [&](const char* word) { return std::ranges::count(words, word) > 0; };
      if (has(".entry") || has(".func")) {
        function = &functions_[words_in(line).back()];
      } else if ((has(".const") || has(".global")) && !words.back().starts_with('$')) {
        variables_[words.back()] = {has(".const"), line.find('=') != std::string::npos};
      }
    }
  }

  // The functions and variables that the entry names, directly or not.
  [[nodiscard]] std::set<std::string> reached_from(const std::string& entry) const {
    std::set<std::string> reached{entry};
    for (std::vector<std::string> open{entry}; !open.empty();) {
      const auto function = functions_.find(open.back());
      open.pop_back();
      if (function == functions_.end()) continue;
      for (const Instruction& instruction : function->second) {
        for (const std::string& word : instruction) {
          if ((functions_.contains(word) || variables_.contains(word)) &&
              reached.insert(word).second)
            open.push_back(word);
        }
      }
    }
    return reached;
  }

  [[nodiscard]] Accesses accesses_to(const std::string& variable,
                                     const std::set<std::string>& reached) const {
    Accesses accesses;
    for (const auto& [name, instructions] : functions_) {
      if (reached.contains(name)) follow_address(variable, instructions, accesses);
    }
    return accesses;
  }

  [[nodiscard]] const std::map<std::string, Declared>& variables() const { return variables_; }

 private:
  // Again until no more registers are found, since a loop may jump back.
  static void follow_address(const std::string& variable,
                             const std::vector<Instruction>& instructions, Accesses& accesses) {
    std::set<std::string> addresses{variable};
    const auto is_address = [&](const std::string& word) { return addresses.contains(word); };
    for (std::size_t known = 0; known != addresses.size();) {
      known = addresses.size();
      for (const Instruction& words : instructions) {
        if (words.size() < 2 || std::ranges::none_of(words, is_address)) continue;
        const std::string operation = words[0].substr(0, words[0].find('.'));
        if (words[0].starts_with("st.param")) {
          accesses.is_passed_on = true;
        } else if (operation == "st" || operation == "red" || operation == "atom") {
          accesses.is_written = true;
          accesses.is_read |= operation == "atom";
        } else if (operation == "ld" || operation == "ldu") {
          accesses.is_read = true;
        } else if (operation != "setp") {
          addresses.insert(words[1]);
        }
      }
    }
  }

  std::map<std::string, std::vector<Instruction>> functions_;
  std::map<std::string, Declared> variables_;
};

// PTX leaves out a value of zero.
bool is_initialized(const std::vector<Token>& tokens, Token name) {
  bool is_declaration = false;
  for (std::size_t i = 0; i + 1 < tokens.size(); ++i) {
    if (tokens[i] == "__constant__" || tokens[i] == "__device__") is_declaration = true;
    if (tokens[i] == ";" || tokens[i] == "{") is_declaration = false;
    if (!is_declaration || tokens[i] != name) continue;
    std::size_t next = i + 1;
    while (next < tokens.size() && tokens[next] == "[") next = closing_of(tokens, next) + 1;
    if (next < tokens.size() && (tokens[next] == "=" || tokens[next] == "{")) return true;
  }
  return false;
}

}  // namespace

std::vector<UsedVariable> variables_used(const std::string& ptx, const std::string& entry,
                                         const std::string& source) {
  const PtxModule module(ptx);
  const std::set<std::string> reached = module.reached_from(entry);
  const std::vector<Token> tokens = tokens_of(source);
  std::vector<UsedVariable> used;
  for (const auto& [symbol, declared] : module.variables()) {
    const std::string full =
        symbol.starts_with("_Z") ? boost::core::demangle(symbol.c_str()) : symbol;
    const std::string name = full.substr(full.rfind(':') + 1);
    // The others are the toolkit's, or gpuherd's.
    if (!reached.contains(symbol) || source.find(name) == std::string::npos) continue;
    const auto [is_read, is_written, is_passed_on] = module.accesses_to(symbol, reached);
    const bool may_be_written = !declared.is_constant && (is_written || is_passed_on);
    used.push_back({.symbol = symbol,
                    .name = name,
                    .lacks_value = !declared.has_value && !may_be_written &&
                                   (is_read || declared.is_constant) &&
                                   !is_initialized(tokens, name),
                    .may_be_written = may_be_written,
                    .carries_state = !declared.is_constant && is_read && is_written});
  }
  return used;
}

}  // namespace gpuherd::cuda
