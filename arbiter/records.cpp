#include "gpuherd/arbiter/records.hpp"

#include <algorithm>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

constexpr std::uint64_t kFormat = 2;
constexpr std::int64_t kHoursKept = std::int64_t{400} * 24;
constexpr std::uint64_t kMostRows = 5000;

// Times are in microseconds, and devices go by their identities.
constexpr const char* kTables = R"sql(
CREATE TABLE grants (id INTEGER PRIMARY KEY, uid INTEGER NOT NULL, devices BLOB NOT NULL, memory INTEGER,
  name BLOB NOT NULL, since INTEGER NOT NULL, suspended INTEGER NOT NULL);
CREATE TABLE pauses (device BLOB PRIMARY KEY, reason BLOB NOT NULL);
CREATE TABLE users (uid INTEGER PRIMARY KEY, recent_use INTEGER NOT NULL, charged_until INTEGER NOT NULL);
CREATE TABLE usage (hour INTEGER, uid INTEGER, name BLOB, used INTEGER NOT NULL,
  PRIMARY KEY (hour, uid, name)) WITHOUT ROWID;
PRAGMA user_version = 1;
)sql";

// Format 1 has the names of commands that began with TOKEN=secret, or what followed the secret's
// last slash. The use of all that look so joins the nameless.
constexpr const char* kFormat2 = R"sql(
UPDATE OR IGNORE usage SET name = CAST(name || '=' AS BLOB) WHERE instr(name, x'40') OR
  (length(name) >= 8 AND CAST(name AS TEXT) GLOB '*[A-Z]*' AND CAST(name AS TEXT) GLOB '*[a-z]*[0-9]*[a-zA-Z]*'
   AND CAST(name AS TEXT) NOT GLOB '*[-._ ]*');
INSERT OR IGNORE INTO usage SELECT hour, uid, x'', 0 FROM usage WHERE instr(name, x'3d');
UPDATE usage SET used = used + (SELECT sum(used) FROM usage AS named
    WHERE named.hour = usage.hour AND named.uid = usage.uid AND instr(named.name, x'3d'))
  WHERE name = x'' AND EXISTS (SELECT 1 FROM usage AS named
    WHERE named.hour = usage.hour AND named.uid = usage.uid AND instr(named.name, x'3d'));
DELETE FROM usage WHERE instr(name, x'3d');
UPDATE grants SET name = CAST('command' AS BLOB) WHERE instr(name, x'3d');
PRAGMA user_version = 2;
)sql";

std::int64_t to_stored(double seconds) {
  return static_cast<std::int64_t>(seconds * 1e6);
}

double seconds_in(const Rows& rows, int column) {
  return static_cast<double>(rows.number(column)) / 1e6;
}

std::int64_t hour_of(Time time) {
  return std::chrono::floor<std::chrono::hours>(time).count();
}

}  // namespace

Records::Records(const std::string& path, const std::vector<Device>& devices)
    : database_(path), devices_(devices) {
  database_.run_script("PRAGMA locking_mode = EXCLUSIVE");
  const std::uint64_t format = database_.number("PRAGMA user_version");
  if (format > kFormat)
    fail("{} has format {}, from a newer gpuherd; this one reads up to format {}", path, format,
         kFormat);
  database_.run_script(
      "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA temp_store = MEMORY");
  if (format == kFormat) return;
  database_.run_script("PRAGMA secure_delete = ON");
  database_.transaction([&] {
    if (format == 0) database_.run_script(kTables);
    database_.run_script(kFormat2);
  });
  database_.empty_log();
}

std::vector<DeviceIndex> Records::find(std::string_view identities) const {
  std::vector<DeviceIndex> found;
  for (const std::string& identity : split(identities, ',')) {
    const auto device = std::ranges::find(devices_, identity, &Device::identity);
    if (device != devices_.end()) found.push_back(device - devices_.begin());
  }
  return found;
}

Arbiter::Memory Records::read() {
  Arbiter::Memory memory;
  for (Rows rows = database_.query("SELECT * FROM grants"); rows.next();) {
    HeldGrant& grant = memory.grants.emplace_back();
    grant.grant = {rows.number(0)};
    grant.uid = static_cast<UserId>(rows.number(1));
    grant.devices = find(rows.bytes(2));
    if (!rows.is_null(3)) grant.memory = rows.number(3);
    grant.use = {.name = std::string(rows.bytes(4)), .is_suspended = rows.number(6) != 0};
    grant.since = Time(seconds_in(rows, 5));
    memory.charged_until = std::max(memory.charged_until, grant.since);
  }
  for (Rows rows = database_.query("SELECT * FROM pauses"); rows.next();) {
    for (const DeviceIndex device : find(rows.bytes(0))) memory.pauses[device] = rows.bytes(1);
  }
  for (Rows rows = database_.query("SELECT * FROM users"); rows.next();) {
    memory.recent_use[static_cast<UserId>(rows.number(0))] = seconds_in(rows, 1);
    memory.charged_until = std::max(memory.charged_until, Time(seconds_in(rows, 2)));
  }
  return memory;
}

void Records::write_grants(const Arbiter& arbiter, const std::set<GrantId>& changed) {
  if (changed.empty()) return;
  database_.transaction([&] {
    for (const GrantId id : changed) {
      const auto found = arbiter.grants().find(id);
      if (found == arbiter.grants().end()) {
        database_.run("DELETE FROM grants WHERE id = ?", id.value);
        continue;
      }
      const HeldGrant& grant = found->second;
      std::vector<std::string> identities(grant.devices.size());
      std::ranges::transform(grant.devices, identities.begin(),
                             [&](DeviceIndex device) { return devices_[device].identity(); });
      database_.run("REPLACE INTO grants VALUES (?, ?, ?, ?, ?, ?, ?)", id.value, grant.uid,
                    join(identities, ","), grant.memory, grant.use.name,
                    to_stored(grant.since.count()), grant.use.is_suspended);
    }
  });
}

void Records::write_pauses(const Arbiter& arbiter) {
  database_.transaction([&] {
    for (DeviceIndex device = 0; device < devices_.size(); ++device) {
      const std::string& identity = devices_[device].identity();
      const auto pause = arbiter.pauses().find(device);
      pause != arbiter.pauses().end()
          ? database_.run("REPLACE INTO pauses VALUES (?, ?)", identity, pause->second)
          : database_.run("DELETE FROM pauses WHERE device = ?", identity);
    }
  });
  // That puts it on the disk.
  database_.checkpoint();
}

void Records::add_use(std::int64_t hour, UserId uid, const std::string& name, double seconds) {
  const bool has_room =
      database_.number("SELECT count(*) FROM usage WHERE hour = ? AND uid = ? AND name != ?", hour,
                       uid, name) < kMaxNamesPerHour;
  database_.run(
      "INSERT INTO usage VALUES (?, ?, ?, ?) "
      "ON CONFLICT (hour, uid, name) DO UPDATE SET used = used + excluded.used",
      hour, uid, has_room ? name : std::string(), to_stored(seconds));
}

void Records::write_use(Arbiter& arbiter) {
  FairShares::Charges& charges = arbiter.shares().charges();
  if (charges.empty()) return;
  const std::int64_t hour = hour_of(arbiter.now());
  database_.transaction([&] {
    for (const auto& [whose, seconds] : charges) add_use(hour, whose.first, whose.second, seconds);
    for (const auto& [uid, user] : arbiter.shares().users())
      database_.run("REPLACE INTO users VALUES (?, ?, ?)", uid, to_stored(user.recent_use),
                    to_stored(arbiter.now().count()));
    // A clock that has been set forward by mistake must not cost the history.
    database_.run("DELETE FROM usage WHERE hour < ?",
                  std::min(hour, hour_of(arbiter.now() - arbiter.clock_steps())) - kHoursKept);
  });
  charges.clear();
  if (database_.logged_pages() > 1000) database_.checkpoint();
}

std::vector<UsageRow> Records::usage_since(Time since) {
  Rows rows = database_.query(
      "SELECT uid, name, sum(used) AS total FROM usage WHERE hour >= ? GROUP BY uid, name "
      "ORDER BY total DESC",
      hour_of(since));
  std::vector<UsageRow> found;
  std::map<UserId, std::uint64_t> rest;
  while (rows.next()) {
    const auto uid = static_cast<UserId>(rows.number(0));
    if (found.size() < kMostRows && !rows.bytes(1).empty()) {
      found.push_back({uid, "", std::string(rows.bytes(1)), rows.number(2)});
    } else {
      rest[uid] += rows.number(2);
    }
  }
  for (const auto& [uid, used] : rest) found.push_back({uid, "", "", used});
  return found;
}

}  // namespace gpuherd
