#!/bin/sh
# Loads cardgate.nft, with the resolvers of /etc/resolv.conf and any further nftables files.
set -eu

usage() {
    echo "usage: load.sh --user USER|--all-users [FILE...]" >&2
    exit 2
}

rules=$(cat "$(dirname "$0")/cardgate.nft")
case "${1:-}" in
--all-users)
    shift
    ;;
--user)
    [ $# -ge 2 ] || usage
    case "$2" in
    '' | *[!0-9]*) uid=$(id -u -- "$2") ;;
    *) uid=$2 ;;
    esac
    if echo "$rules" | grep -qx "define proxy_user = $uid"; then
        echo "load.sh: $2 is the proxy's own user, which is never gated" >&2
        exit 2
    fi
    rules=$(echo "$rules" | sed "s/^define gated_users = .*/define gated_users = $uid/")
    shift 2
    ;;
*)
    usage
    ;;
esac

resolvers=$(awk '$1 == "nameserver" {
    sub(/[%\r].*/, "", $2)
    print "add element inet cardgate resolvers" (index($2, ":") ? 6 : 4), "{", $2, "}"
}' /etc/resolv.conf)
further=$(awk 1 /dev/null "$@")
printf '%s\n' "$rules" "$resolvers" "$further" | nft -f -
