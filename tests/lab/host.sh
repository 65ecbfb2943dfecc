# Sourced by docker-host.sh and edge-node.sh: a host in namespaces and cgroups of its own, with its state in DIR.
# Each defines `up`, `init` and `down`, and then calls `main`.

verb=${1:?up, exec or down} dir=$(realpath -m "${2:?a state folder}")
shift 2
self=$(realpath "$0")
namespaces=(--mount --net --pid --uts --ipc --cgroup)

skip() { echo "cannot run ${self##*/} here: $1" >&2; exit 77; }
fail() { echo "$1" >&2; exit 1; }

alive() { [[ -s $dir/$1.pid ]] && grep -qsF "$dir" "/proc/$(<"$dir/$1.pid")/cmdline"; }

retry() {
  local deadline=$((SECONDS + 60))
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || return 1
    sleep 0.1
  done
}

# Its arguments are the programs that this kind of host needs.
check_machine() {
  ((EUID == 0)) || skip "not root"
  [[ -f /sys/fs/cgroup/memory/tasks ]] || skip "no cgroup v1"
  [[ -w /sys/fs/cgroup/memory ]] || skip "cgroups are read-only"
  for program in "$@" runc busybox ip curl unshare nsenter; do
    command -v "$program" >/dev/null || skip "$program is missing"
  done
  ! ldd "$(command -v busybox)" >/dev/null 2>&1 || skip "busybox is not static"
  grep -qw overlay /proc/filesystems || skip "no overlay file system"
  unshare "${namespaces[@]}" --fork true 2>/dev/null || skip "namespaces are not allowed"
}

build_image() {
  local work=$dir/image applet layer
  mkdir -p "$work"/fs/{bin,etc,tmp} && chmod 1777 "$work/fs/tmp"
  for applet in $(busybox --list); do [[ $applet == busybox ]] || ln -sf busybox "$work/fs/bin/$applet"; done
  cp "$(command -v busybox)" "$work/fs/bin/busybox"
  tar -C "$work/fs" --sort=name --mtime=@0 -cf "$work/layer.tar" bin etc tmp
  read -r layer _ < <(sha256sum "$work/layer.tar")
  cat >"$work/config.json" <<JSON
{"architecture": "$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')", "os": "linux", "created": "2025-01-01T00:00:00Z",
 "config": {"Env": ["PATH=/bin"], "Cmd": ["sh", "-c", "trap 'exit 0' TERM INT; while :; do sleep 3600 & wait; done"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$layer"]}}
JSON
  echo '[{"Config": "config.json", "RepoTags": ["localhost/busybox:lab"], "Layers": ["layer.tar"]}]' >"$work/manifest.json"
  tar -C "$work" -cf "$dir/busybox.tar" manifest.json config.json layer.tar
  rm -r "$work"
}

# One cgroup in each hierarchy, below the caller's own, so that the caller's limits still hold.
make_cgroups() {
  local controllers path parent
  while IFS=: read -r _ controllers path; do
    parent=/sys/fs/cgroup/${controllers#name=}
    [[ -f $parent/tasks ]] || continue
    [[ -d $parent$path ]] && parent+=${path%/}
    mkdir "$parent/lab-host-$$"
    echo "$controllers $parent/lab-host-$$" >>"$dir/cgroups"
    if [[ -f $parent/cpuset.cpus ]]; then
      cat "$parent/cpuset.cpus" >"$parent/lab-host-$$/cpuset.cpus"
      cat "$parent/cpuset.mems" >"$parent/lab-host-$$/cpuset.mems"
    fi
  done </proc/self/cgroup
}

join_cgroups() {
  local path
  while read -r _ path; do echo "$BASHPID" >"$path/cgroup.procs"; done <"$dir/cgroups"
}

# Its arguments are files of /proc/sys that the host may set for the whole kernel: it gets copies to write to.
isolate() {
  local pid controllers setting
  read -r pid _ </proc/self/stat # still the caller's /proc, so this is the pid that the caller sees
  echo "$pid" >"$dir/init.pid"
  mount -t proc proc /proc
  mount -t sysfs sysfs /sys
  mount -t tmpfs tmpfs /sys/fs/cgroup
  while read -r controllers _; do
    mkdir "/sys/fs/cgroup/${controllers#name=}"
    mount -t cgroup -o "${controllers/#name=/none,name=}" cgroup "/sys/fs/cgroup/${controllers#name=}"
  done <"$dir/cgroups"
  mount -t tmpfs tmpfs /dev/shm
  mkdir /dev/shm/{etc,work}
  mount -t overlay -o lowerdir=/etc,upperdir=/dev/shm/etc,workdir=/dev/shm/work overlay /etc
  mount --bind "$dir/run" /run
  mount --bind "$dir/lib" /var/lib
  mount --bind "$dir/log" /var/log
  for setting in "$@"; do
    cat "/proc/sys/$setting" >"/dev/shm/${setting##*/}"
    mount --bind "/dev/shm/${setting##*/}" "/proc/sys/$setting"
  done
  mount --make-rshared /
  rm -rf /etc/{hosts,resolv.conf,cni,containerd,containers,docker}
  echo edge-1 >/proc/sys/kernel/hostname
  printf '127.0.0.1 localhost\n192.0.2.10 edge-1\n' >/etc/hosts
  echo 'nameserver 127.0.0.1' >/etc/resolv.conf
  ip link set lo up
  ip link add eth0 up type bridge
  ip address add 192.0.2.10/24 dev eth0
}

prepare() {
  case $dir/ in /run/* | /var/lib/* | /var/log/* | /dev/shm/* | /etc/*) fail "the host mounts over $dir: choose another" ;; esac
  ! alive init || fail "already up: $dir"
  down
  mkdir -p "$dir"/{run,lib,log}
  cd "$dir"
}

started() { [[ -f $dir/run/ready ]] || ! kill -0 "$1"; }

# Runs `init ARGUMENTS` as process 1 of the host: when it dies, every process and mount of the host goes with it.
boot() {
  build_image
  make_cgroups
  (join_cgroups && exec setsid unshare "${namespaces[@]}" --kill-child bash "$self" init "$dir" "$@") \
    </dev/null >>init.log 2>&1 &
  retry started $! && [[ -f run/ready ]] || fail "the host did not become ready: see the logs in $dir"
}

halt() {
  local path
  if alive init; then kill -KILL "$(<"$dir/init.pid")"; fi
  [[ -f $dir/cgroups ]] || return 0
  while read -r _ path; do
    [[ -d $path ]] || continue
    if [[ -f $path/freezer.state ]]; then # a paused process dies only once it is thawed
      find "$path" -name freezer.state -exec sh -c 'echo THAWED >"$1"' - {} \;
    fi
  done <"$dir/cgroups"
  while read -r _ path; do
    [[ ! -d $path ]] || retry find "$path" -depth -type d -delete || fail "still in use: $path"
  done <"$dir/cgroups"
  rm -rf "$dir"/{run,cgroups,init.pid}
}

main() {
  case $verb in
    up) up "$@" ;;
    init) (($$ == 1)) || fail "init is for up to call"; init "$@" ;;
    exec)
      alive init || fail "not up: $dir"
      join_cgroups
      exec nsenter --target "$(<"$dir/init.pid")" "${namespaces[@]}" env --chdir="$PWD" -- "${@:?a command}"
      ;;
    down) down ;;
    *) echo "unknown verb: $verb" >&2; exit 2 ;;
  esac
}
