#include "gpuherd/hosts/head/code_sender.hpp"

#include "gpuherd/code/code_store.hpp"
#include "gpuherd/common/fail.hpp"

namespace gpuherd {

void CodeSender::send(const Host& host, const std::string& id) {
  if (!packing_.emplace(host.id(), host.connection(), id).second) return;
  const auto packed = std::make_shared<std::string>();
  loop_.in_background(
      [=, store = CodeStore(code_store_in(folder_.path()))] { *packed = store.pack(id); },
      [=, this, node = host.id(), connection = host.connection()](const std::exception_ptr& error) {
        packing_.erase({node, connection, id});
        if (!scheduler_.nodes().contains(node)) return;
        Host& asker = host_of_(node);
        if (!asker.is_up() || asker.connection() != connection) return;
        for (std::size_t at = 0; at < packed->size(); at += kPieceBytes)
          asker.link().send_bulk(CodePiece{id, packed->substr(at, kPieceBytes)});
        asker.link().send_bulk(CodePiece{id, "", true, what_of(error)});
      });
}

}  // namespace gpuherd
