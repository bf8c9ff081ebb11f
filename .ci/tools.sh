# shellcheck shell=bash
# Finds or installs the programs that .ci/run needs beyond a JDK and Maven. Source it.

TOOLS=${XDG_CACHE_HOME:-$HOME/.cache}/cuda-pool/tools

fail() {
	echo "$1" >&2
	return 1
}

need_debian_packages() {
	local package missing=()
	for package in "$@"; do
		[[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
	done
	((${#missing[@]})) || return 0
	((EUID == 0)) || fail "Install these first: apt-get install ${missing[*]}" || return
	apt-get update -qq &&
		DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
			-o DPkg::Lock::Timeout=120 "${missing[@]}" >/dev/null
}

# need_conda_package FOLDER SPEC...
need_conda_package() {
	[[ -e $TOOLS/$1/.complete ]] && return
	command -v micromamba >/dev/null || fail "Install ${*:2}, or micromamba so that this script can." || return
	rm -rf "${TOOLS:?}/$1"
	micromamba create -y -q -p "$TOOLS/$1" -c conda-forge "${@:2}" && touch "$TOOLS/$1/.complete"
}

# Exports JDK_17 or JDK_25, unless it is set already.
need_jdk() {
	local variable=JDK_$1 home
	[[ -n ${!variable:-} ]] && return
	for home in "${JAVA_HOME:-}" /usr/lib/jvm/*; do
		if [[ -x $home/bin/javac ]] && grep -qs "^JAVA_VERSION=\"$1[.\"]" "$home/release"; then
			export "$variable=$home"
			return
		fi
	done
	need_conda_package "jdk-$1" "openjdk=$1" && export "$variable=$TOOLS/jdk-$1/lib/jvm"
}

# Exports CXX: a compiler whose output runs on an old glibc and libstdc++.
need_bridge_compiler() {
	need_conda_package bridge-compiler gxx_linux-64=11 sysroot_linux-64=2.17 &&
		export CXX=$TOOLS/bridge-compiler/bin/x86_64-conda-linux-gnu-g++
}

need_gradle() {
	command -v gradle >/dev/null && return
	need_conda_package gradle gradle && PATH=$PATH:$TOOLS/gradle/bin
}

# A fixed version, since a new one may add rules.
need_ruff() {
	need_conda_package ruff ruff=0.16 && PATH=$TOOLS/ruff/bin:$PATH
}

# Debian's package is unpacked and not installed, because installing it would also start it as a service.
need_prometheus() {
	command -v prometheus >/dev/null && command -v promtool >/dev/null && return
	local folder=$TOOLS/prometheus
	if [[ ! -e $folder/.complete ]]; then
		rm -rf "$folder" && mkdir -p "$folder" || return
		((EUID != 0)) || apt-get update -qq || return
		(cd "$folder" && apt-get download -qq prometheus && dpkg-deb -x prometheus_*.deb . && touch .complete) || return
	fi
	PATH=$PATH:$folder/usr/bin
}

need_integration_tools() {
	need_debian_packages python3 gcc libc6-dev && need_jdk 17 && need_jdk 25 && need_gradle && need_prometheus
}
