install_man('hurray.1', 'mount.hurray.8')
install_data('sidecar.schema.json', install_dir: get_option('datadir') / 'hurrayfs')
install_data(
    '../scripts/completion.bash',
    '../scripts/completion.bash',
    rename: ['hurray', 'mount.hurray'],
    install_dir: get_option('datadir') / 'bash-completion/completions',
    install_mode: 'rw-r--r--',
)
configure_file(
    input: '../scripts/hurray-serve.service.in',
    output: 'hurray-serve.service',
    configuration: {'bindir': get_option('prefix') / get_option('bindir')},
    install_dir: 'lib/systemd/system',
)
