"""Which faults there are on each runtime."""

from . import editor_faults, faults, git_faults, study_faults, undo_faults

_ANYWHERE = [faults.kill_a_relay, faults.kill_the_daemon, faults.fill_the_homes_disk]
_LOCAL = [
    *(faults.kill_a_kernel, faults.kill_a_supervisor, faults.kill_a_watcher),
    *(faults.terminate_the_daemon, faults.drop_the_relays_sockets),
    *(faults.fill_it_and_kill_the_daemon, faults.fill_the_projects_disk),
    *(faults.take_the_folders_write_mode, faults.mount_the_project_read_only),
    *undo_faults.ALL,
    *editor_faults.ALL,
    *git_faults.ALL,
    *study_faults.ALL,
]
_IN_A_VMS_MOVE = [
    faults.fail_a_vms_start_or_release,
    faults.kill_the_daemon_in_a_vms_start_or_release,
]
_COLAB = [faults.kill_a_kernel, faults.drop_the_websockets, faults.reclaim_a_vm, *_IN_A_VMS_MOVE]
_KUBERNETES = [
    *(faults.kill_a_pods_kernel, faults.drop_the_exec_streams, faults.delete_a_pod),
    faults.kill_the_daemon_in_a_pods_start_or_release,
]

# These need a client to be changing workspaces, and those need none to be.
IN_A_MOVE = [*_IN_A_VMS_MOVE, faults.kill_the_daemon_in_a_pods_start_or_release]
NOT_IN_A_MOVE = git_faults.ALL
FAULTS = {
    runtime: {fault.__name__: fault for fault in (*_ANYWHERE, *own)}
    for runtime, own in (("local", _LOCAL), ("colab", _COLAB), ("kubernetes", _KUBERNETES))
}
