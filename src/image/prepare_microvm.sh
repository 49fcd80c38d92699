#!/bin/bash
# prepare_microvm.sh runtime FOLDER PREVIOUS SCRATCH [APT OPTION]...
#   Fills FOLDER with QEMU and the guest's kernel. The kernel in PREVIOUS is used again if it is still the newest.
# prepare_microvm.sh disk ROOT FILE
#   Writes the tree at ROOT to FILE, as a filesystem that is only ever read.
set -euo pipefail
export LC_ALL=C PATH=$PATH:/usr/sbin:/sbin

die() {
  echo "$*" >&2
  exit 1
}

need() { command -v "$1" >/dev/null || die "The microVM tier needs $1; run: sudo apt-get install $2"; }

# copy_first FOLDER PATH...
copy_first() {
  local path
  for path in "${@:2}"; do
    [[ -f $path ]] || continue
    install -m 644 "$path" "$1/"
    return
  done
  die "QEMU's ${2##*/} is missing; run: sudo apt-get install --reinstall qemu-system-data seabios"
}

copy_qemu() {
  local program prefix module libraries name path
  program=$(realpath "$(command -v qemu-system-x86_64)")
  prefix=${program%/bin/*}
  mkdir "$folder/lib" "$folder/firmware"
  install -m 755 "$program" "$folder/qemu"
  local linked=("$program")
  # Some builds keep the emulator in a module, which QEMU looks for in QEMU_MODULE_DIR.
  for module in "$prefix"/lib/{x86_64-linux-gnu/,}qemu/accel-tcg-x86_64.so; do
    [[ -f $module ]] || continue
    install -m 644 "$module" "$folder/lib/"
    linked+=("$module")
  done
  libraries=$(ldd "${linked[@]}")
  [[ $libraries != *"not found"* ]] || die "$program lacks a library:$(grep 'not found' <<<"$libraries")"
  while read -r name path; do
    install -m 644 "$path" "$folder/lib/$name"
  done < <(awk '$2 == "=>" { print $1, $3 }' <<<"$libraries" | sort -u)
  install -m 755 /lib64/ld-linux-x86-64.so.2 "$folder/lib/ld.so"
  for name in bios-microvm.bin pvh.bin; do
    copy_first "$folder/firmware" "$prefix"/share/{qemu,seabios}/"$name"
  done
}

# Prints the package of the distribution's newest kernel. Debian's smaller cloud kernel has no 9p.
newest_kernel() {
  local meta=linux-image-amd64
  # shellcheck source=/dev/null
  if [[ $(. /etc/os-release && echo "$ID ${ID_LIKE-}") == *ubuntu* ]]; then meta=linux-image-virtual; fi
  apt-cache "${apt[@]}" depends "$meta" | awk '$1 == "Depends:" && $2 ~ /^linux-image-[0-9]/ && !seen++ { print $2 }'
}

number_at() { od --address-radix=n --format="u$3" --skip-bytes="$2" --read-bytes="$3" "$1" | tr -d ' '; }

decompress() {
  case $(od --address-radix=n --format=x1 --read-bytes=4 "$1" | tr -d ' ') in
    7f454c46) cat "$1" ;;
    fd377a58) need xz xz-utils && xz --decompress --stdout <"$1" ;;
    28b52ffd) need zstd zstd && zstd --decompress --stdout <"$1" ;;
    *) die "$1 is compressed with neither xz nor zstd" ;;
  esac
}

# A kernel that unpacks itself takes seconds longer to boot under emulation. The offsets are those of the x86 boot
# protocol, and the payload ends with four bytes of size.
extract_vmlinux() {
  local start=$((($(number_at "$1" 0x1f1 1) + 1) * 512 + $(number_at "$1" 0x248 4)))
  dd if="$1" of="$scratch/payload" bs=1M iflag=skip_bytes,count_bytes skip="$start" \
    count=$(($(number_at "$1" 0x24c 4) - 4)) status=none
  decompress "$scratch/payload"
}

# add_module SUBFOLDER NAME: after those that it depends on, unless it is built in or has been added.
declare -A added=()
add_module() {
  local name=${2//-/_} file dependency target
  local pattern="/${name//_/[-_]}\.ko(\.[a-z]+)?$"
  if [[ -v added[$name] ]] || grep -Eq "$pattern" "$scratch/builtin"; then return; fi
  file=$(grep -Em1 "$pattern" "$scratch/modules") || die "The distribution's kernel has no module $name"
  decompress "$file" >"$scratch/$name.ko"
  for dependency in $(tr '\0' '\n' <"$scratch/$name.ko" | sed -n 's/^depends=//p' | tr , ' '); do
    add_module "$1" "$dependency"
  done
  printf -v target '%s/%s/%02d-%s.ko' "$folder" "$1" "${#added[@]}" "$name"
  mv "$scratch/$name.ko" "$target"
  added[$name]=1
}

fetch_kernel() {
  local deb name packages
  # Ubuntu keeps the modules in a package of their own.
  mapfile -t packages < <(apt-cache "${apt[@]}" depends "$1" | awk '$1 == "Depends:" && $2 ~ /^linux-modules-/ { print $2 }')
  mkdir "$scratch/debs" "$scratch/tree" "$folder/modules" "$folder/modules-9p"
  (cd "$scratch/debs" && apt-get "${apt[@]}" -qq download "$1" "${packages[@]}")
  for deb in "$scratch"/debs/*.deb; do dpkg-deb --extract "$deb" "$scratch/tree"; done
  extract_vmlinux "$scratch"/tree/boot/vmlinuz-* >"$folder/kernel"
  find "$scratch/tree" -name '*.ko*' >"$scratch/modules"
  find "$scratch/tree" -name modules.builtin -exec cat {} + >"$scratch/builtin"
  # ext4 asks for crc32c as it mounts, without depending on it.
  if grep -q '/crc32c_generic\.ko' "$scratch/modules"; then add_module modules crc32c_generic; fi
  for name in virtio_mmio virtio_blk virtio_console ext4; do add_module modules "$name"; done
  for name in 9pnet_virtio 9p; do add_module modules-9p "$name"; done
}

make_runtime() {
  folder=$1 previous=$2 scratch=$3 apt=("${@:4}")
  local package kernel recipe
  copy_qemu
  package=$(newest_kernel) || true
  [[ -n $package ]] || die "apt knows no kernel for the guest; check that 'sudo apt-get update' works"
  kernel="$package $(apt-cache "${apt[@]}" show --no-all-versions "$package" | sed -n 's/^Version: //p')"
  # Another version of this script may choose other modules.
  recipe=$(sha256sum <"$0")
  if [[ -f $previous/versions && $(head -n 1 "$previous/versions") == "$kernel" &&
    $(cat "$previous/.recipe") == "$recipe" ]]; then
    cp --archive --link "$previous"/{kernel,modules,modules-9p} "$folder/"
  else
    echo "Fetching $kernel" >&2
    fetch_kernel "$package"
  fi
  echo "$recipe" >"$folder/.recipe"
  # By running the copy, which shows that it is whole.
  {
    echo "$kernel"
    "$folder/lib/ld.so" --library-path "$folder/lib" "$folder/qemu" --version | sed -n 1p
  } >"$folder/versions"
}

make_disk() {
  local files blocks
  need mke2fs e2fsprogs
  # The file is sparse, so room to spare costs nothing.
  read -r files blocks < <(find "$1" -printf '%s\n' | awk '{ n += int($1 / 4096) + 2 } END { printf "%d %.0f\n", NR, n }')
  truncate --size=$(((blocks + blocks / 8 + 4096) * 4096)) "$2"
  mke2fs -q -t ext4 -b 4096 -I 256 -m 0 -N $((files + 1024)) -O ^has_journal,^resize_inode,^metadata_csum \
    -d "$1" "$2" >/dev/null
  [[ -e $1/lost+found ]] || debugfs -w -R 'rmdir lost+found' "$2" &>/dev/null
}

case $1 in
  runtime) make_runtime "${@:2}" ;;
  disk) make_disk "${@:2}" ;;
  *) die "Usage: prepare_microvm.sh runtime|disk ..." ;;
esac
