#include "training/name_patterns.h"

#include <vector>

#include "base/error.h"

namespace recurra {

bool matches_pattern(std::string_view pattern, std::string_view name) {
  std::size_t star = pattern.find('*');
  if (star == std::string_view::npos) return pattern == name;
  if (!name.starts_with(pattern.substr(0, star))) return false;
  for (std::size_t matched = star;;) {
    name.remove_prefix(matched);
    pattern.remove_prefix(star + 1);
    star = pattern.find('*');
    if (star == std::string_view::npos) return name.ends_with(pattern);
    matched = name.find(pattern.substr(0, star));
    if (matched == std::string_view::npos) return false;
    matched += star;
  }
}

std::string list_some_names(const std::set<std::string>& names) {
  constexpr std::size_t kMost = 40;
  std::vector<std::string> shown;
  for (const std::string& name : names) {
    if (shown.size() < kMost) shown.push_back(quote(name));
  }
  return message(shown,
                 names.size() > kMost ? message(" and ", names.size() - kMost, " more") : "");
}

}  // namespace recurra
