// Flattens plainly written JSON and XML into tables of integers. Each scanner gives up on anything
// unusual, which the reference in Python then reads or explains.
#pragma once

#include <cstdint>
#include <cstring>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

namespace forestcoll {

constexpr std::int64_t kAbsent = std::numeric_limits<std::int64_t>::min();

// As in targets/flat_tables.py.
enum Type { kInteger, kString, kObject, kList };

struct Field {
  std::string key;
  int type;
  int table;
  bool required;
};

// A row is the row that owns it, and then a value for each field.
struct Table {
  std::vector<Field> fields;
  std::vector<std::int64_t> cells;
  std::int64_t rows = 0;

  std::size_t add_row(std::int64_t owner) {
    cells.push_back(owner);
    cells.insert(cells.end(), fields.size(), kAbsent);
    return rows++ * (fields.size() + 1) + 1;
  }

  bool is_complete(std::size_t first) const {
    for (std::size_t i = 0; i < fields.size(); ++i)
      if (fields[i].required && cells[first + i] == kAbsent) return false;
    return true;
  }
};

// The text must be followed by a zero byte, which no rule accepts.
class Scanner {
 public:
  Scanner(std::string_view text, std::vector<Table>& tables,
          const std::vector<std::string>& strings)
      : at_(text.data()), end_(at_ + text.size()), tables_(tables), strings_(strings) {}

  // Objects of table 0, with commas between them.
  bool json() {
    do {
      if (!object(0, 0, false)) return false;
    } while (token(','));
    return at_ == end_;
  }

  // The content of the root element and its closing tag. `tags` names the root and then each table.
  bool xml(const std::vector<std::string>& tags, std::int64_t line) {
    line_ = line;
    if (!children(tags, 0, 0)) return false;
    skip_lines();
    return at_ == end_;
  }

 private:
  bool take(char wanted) { return *at_ == wanted && ++at_; }

  bool take(const std::string& text, char then) {
    const char* at = at_;
    for (char each : text)
      if (*at++ != each) return false;
    if (*at != then) return false;
    at_ = at + 1;
    return true;
  }

  void skip_space() {
    while (*at_ == ' ' || *at_ == '\n' || *at_ == '\r' || *at_ == '\t') ++at_;
  }

  bool token(char wanted) { return take(wanted) || (skip_space(), take(wanted)); }

  bool integer(std::int64_t& value) {
    bool negative = take('-');
    const char* first = at_;
    for (value = 0; *at_ >= '0' && *at_ <= '9' && at_ - first < 18; ++at_)
      value = value * 10 + (*at_ - '0');
    if (negative) value = -value;
    return at_ - first == 1 || (at_ > first && *first != '0');
  }

  bool known_string(std::int64_t& value) {
    for (value = 0; value < std::int64_t(strings_.size()); ++value)
      if (take(strings_[value], '"')) return true;
    return false;
  }

  // The field whose key comes next, or -1. Keys tend to come in the order of the fields.
  int key(const Table& table, int previous, char then) {
    int count = int(table.fields.size());
    for (int tried = 0, i = previous + 1; tried < count; ++tried, ++i) {
      if (i == count) i = 0;
      if (take(table.fields[i].key, then)) return i;
    }
    return -1;
  }

  bool object(int number, std::int64_t owner, bool nested) {
    Table& table = tables_[number];
    std::int64_t row = table.rows, value;
    std::size_t first = table.add_row(owner);
    if (table.fields[0].key.empty()) return scalar(table.fields[0], table.cells[first]);
    if (!token('{')) return false;
    int i = -1;
    bool had_body = false;
    do {
      if (!token('"') || (i = key(table, i, '"')) < 0 || !token(':')) return false;
      const Field& field = table.fields[i];
      if (table.cells[first + i] != kAbsent) return false;
      if (field.type <= kString) {
        if (!scalar(field, value)) return false;
      } else if (had_body) {
        return false;  // Its rows would come after those of the body.
      } else if (field.type == kObject) {
        if (!object(field.table, row, false)) return false;
        value = 1;
      } else {
        had_body = field.table == number;
        if (had_body && nested) return false;
        if (!list(field.table, had_body ? owner : row, had_body, value)) return false;
      }
      table.cells[first + i] = value;
    } while (token(','));
    return take('}') && table.is_complete(first);
  }

  bool scalar(const Field& field, std::int64_t& value) {
    skip_space();
    return field.type == kString ? take('"') && known_string(value) : integer(value);
  }

  bool list(int number, std::int64_t owner, bool nested, std::int64_t& count) {
    count = 0;
    if (!token('[')) return false;
    if (token(']')) return true;
    do {
      if (!object(number, owner, nested)) return false;
      ++count;
    } while (token(','));
    return take(']');
  }

  void skip_lines() {
    for (; *at_ == ' ' || *at_ == '\n' || (*at_ == '\r' && at_[1] == '\n'); ++at_)
      line_ += *at_ == '\n';
  }

  bool children(const std::vector<std::string>& tags, std::size_t depth, std::int64_t owner) {
    while (skip_lines(), take('<')) {
      if (take('/')) return take(tags[depth], '>');
      if (depth == tables_.size() || !take(tags[depth + 1], ' ')) return false;
      std::int64_t row = tables_[depth].rows;
      if (!attributes(tables_[depth], owner)) return false;
      if (!(take('/') ? take('>') : take('>') && children(tags, depth + 1, row))) return false;
    }
    return false;
  }

  // The last field is the line, which no attribute may then set.
  bool attributes(Table& table, std::int64_t owner) {
    std::size_t first = table.add_row(owner);
    table.cells.back() = line_;
    int i = -1;
    do {
      if ((i = key(table, i, '=')) < 0 || !take('"')) return false;
      std::int64_t& value = table.cells[first + i];
      if (value != kAbsent) return false;
      bool is_string = table.fields[i].type == kString;
      if (!(is_string ? known_string(value) : integer(value) && take('"'))) return false;
    } while (take(' ') && *at_ != '/' && *at_ != '>');
    return table.is_complete(first);
  }

  const char* at_;
  const char* end_;
  std::int64_t line_ = 0;
  std::vector<Table>& tables_;
  const std::vector<std::string>& strings_;
};

}  // namespace forestcoll
