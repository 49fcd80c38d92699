#include "contract/job.h"

#include "base/codec/crypto.h"
#include "base/codec/json.h"
#include "base/codec/text.h"
#include "base/sys/files.h"

namespace sandboxd {
namespace {

// Together within what exec takes.
constexpr std::size_t kMaxExecString = (128 * kKiB) - 1;
constexpr std::size_t kMaxExecBytes = 512 * kKiB;
constexpr std::size_t kMaxArguments = 16'384;
constexpr std::size_t kMaxVariables = 1024;

constexpr std::size_t kMaxOutputs = 256;
constexpr std::size_t kMaxDatasets = 16;
constexpr std::size_t kMaxDataset = 512;
constexpr std::size_t kMaxVolumes = 8;
constexpr std::size_t kMaxLabels = 32;
constexpr std::size_t kMaxLabel = 256;
constexpr std::size_t kMaxNonce = 128;

std::unexpected<Refusal> too_much_for_exec(const Field& field) {
  return field.wrong(
      "holds more than " + std::to_string(kMaxExecBytes / kKiB) + " KiB; pass large input as stdin or files",
      Cause::field_too_large);
}

Checked<> parse_code(const Field& root, Job& job) {
  std::string code = TRY(parse_content(root["code"]));
  job.code_sha256 = sha256(code);
  if (job.files.contains("main.py")) {
    return root["files"]["main.py"].wrong("cannot go together with code, which is saved as main.py");
  }
  job.files["main.py"] = {JobFile::Kind::plain, std::move(code)};
  job.arguments = TRY(parse_arguments(root["args"]));
  return {};
}

Checked<> parse_program(const Field& root, Job& job) {
  if (job.is_session()) {
    for (const char* name : {"code", "args", "argv"}) {
      if (root[name]) {
        return root[name].wrong(
            "does not go with a session; send it in session.run or session.exec (sbx session run or exec)");
      }
    }
    if (root["stdin"]["upload"]) return root["stdin"].wrong("of a session cannot be an upload");
    return {};
  }
  if (root["code"] && root["argv"]) {
    return root["argv"].wrong("cannot go together with code; give one of the two");
  }
  if (root["code"]) return parse_code(root, job);
  if (!root["argv"]) return root["code"].wrong("is missing; a job needs either code or argv");
  if (root["args"]) return root["args"].wrong("goes only with code; put a command's arguments in argv");
  return parse_argv(root["argv"], job);
}

Checked<std::vector<std::string>> parse_outputs(const Field& field) {
  std::vector<std::string> globs;
  for (const Field& item : TRY(field.items(kMaxOutputs))) {
    constexpr std::string_view kWorkspace = "/workspace/";
    std::string glob = TRY(item.text());
    if (glob.empty()) return item.wrong("must not be empty");
    if (glob.starts_with(kWorkspace)) glob.erase(0, kWorkspace.size());
    TRY(clean_path(item, glob, "/workspace"));
    globs.push_back(std::move(glob));
  }
  return globs;
}

Checked<std::vector<std::string>> parse_datasets(const Field& field) {
  std::vector<std::string> datasets;
  for (const Field& item : TRY(field.items(kMaxDatasets))) {
    std::string name = TRY(clean_path(item, TRY(item.text(kMaxDataset)), "/data"));
    if (name.empty()) return item.wrong("names no dataset");
    for (const std::string& other : datasets) {
      if ((name + "/").starts_with(other + "/") || other.starts_with(name + "/")) {
        return item.wrong("overlaps " + in_quotes(other));
      }
    }
    datasets.push_back(std::move(name));
  }
  return datasets;
}

Checked<std::vector<std::string>> parse_volumes(const Field& field) {
  std::vector<std::string> volumes;
  for (const Field& item : TRY(field.items(kMaxVolumes))) {
    std::string name = TRY(item.text(kMaxLabel));
    if (std::ranges::count(volumes, name) > 0) return item.wrong("repeats " + in_quotes(name));
    volumes.push_back(std::move(name));
  }
  return volumes;
}

Checked<std::map<std::string, std::string>> parse_labels(const Field& field) {
  std::map<std::string, std::string> labels;
  for (const Field& label : TRY(field.members(kMaxLabels))) {
    if (label.key().size() > kMaxLabel) {
      return label.wrong("has a name longer than " + std::to_string(kMaxLabel) + " bytes",
                         Cause::field_too_large);
    }
    labels[label.key()] = TRY(label.text(kMaxLabel));
  }
  return labels;
}

Checked<> parse_root(const Field& root, Job& job) {
  constexpr std::size_t kMaxName = 512;
  constexpr std::size_t kMaxFolder = 1024;
  for (const auto& [name, value] : {std::pair{"image", &job.image}, {"from", &job.from}}) {
    if (root[name]) *value = TRY(root[name].text(kMaxName));
    if (root[name] && value->empty()) return root[name].wrong("must not be empty");
  }
  if (root["image"] && root["from"]) {
    return root["from"].wrong("cannot go together with image: a snapshot has its own");
  }
  if (root["from_memory"] && !root["from"]) return root["from_memory"].wrong("goes only with from");
  job.wants_memory = TRY(root["from_memory"].flag(true));
  if (root["user"]) job.user = TRY(parse_user(root["user"]));
  if (root["cwd"]) {
    TRY(root["cwd"].text(kMaxFolder));
    job.folder = TRY(root["cwd"].absolute_path());
  }
  if (root["save_as"]) job.save_as = TRY(parse_snapshot_name(root["save_as"]));
  if (const Field settings = root["save_settings"]) {
    if (!root["save_as"]) return settings.wrong("goes only with save_as");
    job.saved_settings = std::make_shared<ImageSettings>(TRY(ImageSettings::parse(settings)));
  }
  return {};
}

// What the allocator takes for a block: a header, and rounding up.
std::size_t block_bytes(std::size_t size) {
  return size == 0 ? 0 : (size + sizeof(std::size_t) + 15) / 16 * 16;
}

// Each gives what a value holds on the heap, beyond its own size.
std::size_t heap_bytes(const std::string& text) {
  return text.capacity() > std::string().capacity() ? block_bytes(text.capacity() + 1) : 0;
}

std::size_t heap_bytes(const JobFile& file) {
  return heap_bytes(file.content) +
         (file.upload ? heap_bytes(file.upload->name) + heap_bytes(file.upload->sha256) : 0);
}

std::size_t heap_bytes(const Requirement& package) {
  return heap_bytes(package.name) + heap_bytes(package.text);
}

std::size_t heap_bytes(const Destination& destination) { return heap_bytes(destination.host); }

template <class Item>
std::size_t heap_bytes(const std::vector<Item>& items) {
  std::size_t bytes = block_bytes(items.capacity() * sizeof(Item));
  for (const Item& item : items) bytes += heap_bytes(item);
  return bytes;
}

template <class Value>
std::size_t heap_bytes(const std::map<std::string, Value>& entries) {
  constexpr std::size_t kLinkBytes = 4 * sizeof(void*);
  std::size_t bytes = entries.size() * block_bytes(kLinkBytes + sizeof(std::string) + sizeof(Value));
  for (const auto& [key, value] : entries) bytes += heap_bytes(key) + heap_bytes(value);
  return bytes;
}

std::size_t heap_bytes(const std::shared_ptr<const ImageSettings>& settings) {
  if (!settings) return 0;
  return heap_bytes(settings->variables) + heap_bytes(settings->folder) + heap_bytes(settings->command) +
         heap_bytes(settings->entrypoint) + heap_bytes(settings->shell);
}

std::size_t heap_bytes(const std::shared_ptr<const Grading>& grading) {
  if (!grading) return 0;
  std::size_t bytes = block_bytes(grading->cases.capacity() * sizeof(TestCase)) + heap_bytes(grading->build);
  if (grading->checker) bytes += heap_bytes(*grading->checker);
  for (const TestCase& test : grading->cases) {
    bytes += heap_bytes(test.input) + heap_bytes(test.arguments);
    if (test.expected) bytes += heap_bytes(*test.expected);
  }
  return bytes;
}

}  // namespace

Checked<std::vector<std::string>> parse_arguments(const Field& field) {
  std::vector<std::string> arguments = TRY(field.texts(kMaxArguments, kMaxExecString));
  std::size_t bytes = 0;
  for (const std::string& argument : arguments) bytes += argument.size();
  if (bytes > kMaxExecBytes) return too_much_for_exec(field);
  return arguments;
}

Checked<std::string> parse_content(const Field& field) {
  if (field && field.json().is_object()) TRY(field.has_only({"base64", "path"}));
  return field.content();
}

Checked<> parse_input(const Field& field, Job& job) {
  if (!field) return {};
  if (field["upload"]) TRY(field.has_only({"upload"}));
  job.uploads_input = TRY(field["upload"].flag(false));
  if (!job.uploads_input) job.input = TRY(parse_content(field));
  return {};
}

Checked<> parse_argv(const Field& field, Job& job) {
  job.is_command = true;
  job.arguments = TRY(parse_arguments(field));
  if (job.arguments.empty() || job.arguments.front().empty()) return field.wrong("must start with a program");
  Sha256 hash;
  for (const std::string& argument : job.arguments) hash.add(argument + '\0');
  job.code_sha256 = hash.finish();
  return {};
}

Checked<Variables> parse_variables(const Field& field) {
  Variables variables;
  std::size_t bytes = 0;
  for (const Field& variable : TRY(field.members(kMaxVariables))) {
    const std::string& name = variable.key();
    if (name.empty() || name.size() > kKiB || name.contains('=') || name.contains('\0')) {
      return variable.wrong("is not a variable's name, which has 1 to 1024 bytes and no '=' or NUL");
    }
    variables[name] = TRY(variable.text(kMaxExecString - name.size() - 1));
    bytes += name.size() + variables[name].size();
  }
  if (bytes > kMaxExecBytes) return too_much_for_exec(field);
  return variables;
}

Checked<std::string> parse_snapshot_name(const Field& field) {
  std::string name = TRY(field.text());
  if (!is_plain_name(name)) return field.wrong(std::string("must be ") + kPlainName);
  if (name.starts_with("snapshot_")) return field.wrong(R"(cannot start with "snapshot_", as ids do)");
  return name;
}

Checked<Job> parse_job(const Json& json, Job::Role role) {
  const Field root(json, "the job");
  TRY(root.has_only({"code",          "args",    "argv",           "stdin",    "files",    "outputs",
                     "env",           "policy",  "limits",         "datasets", "packages", "network",
                     "secrets",       "labels",  "classification", "deadline", "nonce",    "cases",
                     "grading",       "image",   "from",           "user",     "cwd",      "save_as",
                     "save_settings", "volumes", "from_memory",    "gpus",     "installs"}));
  Job job{.role = role};
  job.files = TRY(parse_files(root["files"]));
  TRY(parse_program(root, job));
  TRY(parse_input(root["stdin"], job));
  if (root["cases"] || root["grading"]) {
    job.grading = std::make_shared<Grading>(TRY(parse_grading(root, job)));
  }
  job.outputs = TRY(parse_outputs(root["outputs"]));
  job.variables = TRY(parse_variables(root["env"]));
  job.policy = root["policy"] ? TRY(root["policy"].text()) : "default";
  job.limits = TRY(Limits::parse(root["limits"]));
  job.datasets = TRY(parse_datasets(root["datasets"]));
  job.volumes = TRY(parse_volumes(root["volumes"]));
  job.gpus = TRY(root["gpus"].whole(0, 1e6, 0));
  job.packages = TRY(Requirement::parse_all(root["packages"]));
  job.installs = TRY(root["installs"].flag(false));
  if (job.installs && !job.is_session()) {
    return root["installs"].wrong("goes only with a session; a job names what it needs in packages");
  }
  job.network = TRY(parse_destinations(root["network"]));
  job.secrets = TRY(root["secrets"].texts(kMaxLabels, kMaxLabel));
  job.labels = TRY(parse_labels(root["labels"]));
  TRY(parse_root(root, job));
  job.classification = TRY(parse_classification(root["classification"]));
  if (root["deadline"]) job.deadline = TRY(root["deadline"].moment());
  if (root["nonce"]) job.nonce = TRY(root["nonce"].text(kMaxNonce));
  return job;
}

bool Job::uploads_files() const {
  return std::ranges::any_of(files, [](const auto& entry) { return entry.second.upload.has_value(); });
}

std::size_t Job::size_bytes() const {
  // The job itself, its task, its caller's request, and their entries in the daemon's tables.
  constexpr std::size_t kWaitingBytes = 4 * kKiB;
  const auto sum = [](const auto&... parts) { return (heap_bytes(parts) + ...); };
  return kWaitingBytes + sum(arguments, files, input, grading, outputs, variables, policy, datasets, secrets,
                             packages, network, labels, code_sha256, nonce, signed_by, image, from, user,
                             folder, save_as, saved_settings, volumes);
}

}  // namespace sandboxd
