# install_unstarted PROGRAM PACKAGE installs the package unless the program is there. Its service is masked,
# since the tests run their own on loopback.
install_unstarted() {
    [[ -x $1 ]] && return
    mkdir -p /etc/systemd/system
    ln -sf /dev/null "/etc/systemd/system/$2.service"
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq "$2"
} >&2
