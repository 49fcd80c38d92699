#include "supervisor/run/file_delivery.h"

#include "base/codec/text.h"
#include "supervisor/cell/setup_frames.h"

namespace sandboxd {
namespace {

// A build may change main.py.
bool compiles_ahead(const Plan& plan) {
  const Grading* grading = plan.job.grading.get();
  return grading != nullptr && grading->build.empty() && grading->cases.size() > 1 &&
         !grading->cases.front().is_call;
}

}  // namespace

FileDelivery::FileDelivery(EventLoop& loop, EventLoop::Owner caller, const Plan& plan, CellProcess& process,
                           Events events)
    : loop_(loop),
      caller_(caller),
      plan_(plan),
      process_(process),
      events_(std::move(events)),
      next_file_(plan.job.files.begin()) {
  feed_.unsent().add(environment_frames(plan) + argument_frames(plan));
  if (plan.environment) feed_.unsent().add(wire::frame(wire::Frame::prepare_folder));
  pack_files();
  send();
}

// As far as the next upload, or else to the end of the job.
void FileDelivery::pack_files() {
  using Kind = JobFile::Kind;
  using wire::Frame;
  Outflow& unsent = feed_.unsent();
  awaited_.reset();
  while (next_file_ != plan_.job.files.end()) {
    const auto& [name, file] = *next_file_++;
    // Code must not take the place of an image's own main.py.
    const std::string path = plan_.environment && plan_.job.is_code(name) ? "/workspace/" + name : name;
    if (file.kind == Kind::folder) {
      unsent.add(wire::frame(Frame::folder, path));
    } else if (file.kind == Kind::link) {
      unsent.add(wire::frame(Frame::link, path + '\0' + file.content));
    } else {
      unsent.add(wire::frame(file.kind == Kind::program ? Frame::program : Frame::file,
                             path + '\0' + std::to_string(file.size())));
      unsent.borrow(file.content);
    }
    if (file.upload && file.size() > 0) {
      awaited_ = file.upload;
      has_asked_ = false;
      return feed_.open();
    }
  }
  add_input_file(plan_, unsent);
  if (compiles_ahead(plan_)) unsent.add(wire::frame(Frame::compile_ahead));
  unsent.add(start_frame(plan_, plan_.needs_new_interpreter));
}

Checked<> FileDelivery::write(UploadPiece piece) {
  if (!awaited_ || awaited_->name != piece.path) return not_waiting_for(piece.path);
  if (!feed_.is_open()) {
    piece.done(false);
    return {};
  }
  TRY(feed_.check_offset(piece));
  const std::uint64_t end = feed_.offset() + piece.bytes.size();
  if (end > awaited_->size || (piece.is_last && end < awaited_->size)) {
    return refuse(Cause::unexpected_upload,
                  "this piece ends at " + std::to_string(end) + ", but the job gave the file's size as " +
                      std::to_string(awaited_->size),
                  "/content");
  }
  TRY(feed_.check_job_has_room(piece, bytes_being_hashed()));

  const bool ends_file = end == awaited_->size;
  feed_.accept(piece.bytes.size(), ends_file, std::move(piece.done));
  if (awaited_->sha256.empty()) {
    pass_on(std::move(piece.bytes), ends_file);
  } else {
    if (!check_) check_.emplace(loop_, caller_);
    check_->add(std::move(piece.bytes),
                [this, ends_file](std::string bytes) { check_and_pass_on(std::move(bytes), ends_file); });
  }
  return {};
}

// The last piece is held back if the hash is wrong, so the job cannot start.
void FileDelivery::check_and_pass_on(std::string bytes, bool ends_file) {
  if (!awaited_ || !check_) return;
  if (!ends_file || check_->finish() == awaited_->sha256) return pass_on(std::move(bytes), ends_file);
  const std::string field = pointer_to("/files", awaited_->name);
  events_.wrong_upload({Cause::upload_mismatch,
                        "what was uploaded for " + printable(field) + " does not have its sha256", field});
}

void FileDelivery::pass_on(std::string bytes, bool ends_file) {
  feed_.unsent().add(std::move(bytes));
  if (ends_file) pack_files();
  send();
}

// Clients count their unanswered pieces for each file, so the next is asked for only when there are none.
void FileDelivery::send() {
  if (!feed_.send(process_) || bytes_being_hashed() > 0) return;
  feed_.answer_writers();
  if (awaited_ && !std::exchange(has_asked_, true)) events_.wants_upload(awaited_->name);
}

void FileDelivery::close() {
  check_.reset();
  feed_.close();
}

}  // namespace sandboxd
