#include "gpuherd/dispatcher/store/codes.hpp"

#include "gpuherd/common/wire/codec.hpp"

namespace gpuherd {

std::uint64_t Codes::note_use(const Code& code, JobRange jobs) {
  const std::string record = encode(code);
  const auto find = [&] {
    return database_.number("SELECT id FROM codes WHERE record = ?", record);
  };
  std::uint64_t row = find();
  if (row == 0) {
    database_.run("INSERT INTO codes (tree, record) VALUES (?, ?)", code.id, record);
    row = find();
  }
  const std::uint64_t covered_to = database_.number(
      "SELECT last FROM code_users WHERE code = ? AND first <= ? ORDER BY first DESC LIMIT 1", row,
      jobs.first);
  if (covered_to < jobs.last.value)
    database_.run("REPLACE INTO code_users VALUES (?, ?, ?)", row, jobs);
  return row;
}

void Codes::forget_unused(JobRange removed) {
  database_.run(
      "DELETE FROM code_users WHERE first <= ?2 AND last >= ?1 AND NOT EXISTS "
      "(SELECT 1 FROM jobs WHERE id BETWEEN first AND last)",
      removed);
}

bool Codes::is_prune_due() const {
  return database_.number("SELECT count(*) FROM facts WHERE name = 'prune'") > 0;
}

std::vector<std::string> Codes::begin_prune() {
  database_.run("UPDATE facts SET value = 'begun' WHERE name = 'prune'");
  std::vector<std::string> ids;
  for (Rows rows = database_.query("SELECT DISTINCT tree FROM codes WHERE length(tree) > 0");
       rows.next();)
    ids.emplace_back(rows.bytes(0));
  return ids;
}

// More code may have lost its last job meanwhile.
void Codes::end_prune() {
  database_.run("DELETE FROM facts WHERE name = 'prune' AND value = 'begun'");
}

}  // namespace gpuherd
