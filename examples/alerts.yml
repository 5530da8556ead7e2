# Alert rules for Prometheus. docs/watching.md says what to do about each.
groups:
  - name: settlefs
    rules:
      - alert: SettlefsGone
        expr: last_over_time(settlefs_records_total[1d]) unless settlefs_records_total
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.mount }}: the mount has ended"
      - alert: SettlefsLostFiles
        expr: increase(settlefs_lost_files_total[1h]) > 0 or settlefs_stranded_files > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.mount }}: output files were lost or stranded"
      - alert: SettlefsCannotWrite
        expr: settlefs_failing_files > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.mount }}: records cannot be written or closed"
      - alert: SettlefsDeliveryStuck
        expr: settlefs_upload_queue_age_seconds > 1800
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.mount }}: delivery has been stuck for half an hour"
      - alert: SettlefsConsumerMissedFiles
        expr: increase(settlefs_consumer_missed_total[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.mount }}: files vanished before {{ $labels.consumer }} had them"
      - alert: SettlefsConsumerBehind
        expr: time() - (settlefs_consumer_oldest_timestamp_seconds > 0) > 86400
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.mount }}: {{ $labels.consumer }} is over a day behind"
      - alert: SettlefsRecordsSetAside
        expr: increase(settlefs_error_records_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.mount }}: records go to the error directory"
      - alert: SettlefsOverdueFiles
        expr: settlefs_overdue_files > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.mount }}: files are pending although their time has come"
      - alert: SettlefsInvalidFiles
        expr: settlefs_files{state="INVALID"} > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.mount }}: the strategy cannot judge some files"
      - alert: SettlefsCommandFailing
        expr: increase(settlefs_command_failures_total[15m]) > 0 and settlefs_commands_waiting > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.mount }}: on.completed keeps failing"
      - alert: SettlefsRetentionFailing
        expr: increase(settlefs_retention_failures_total[30m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.mount }}: retention cannot take some files"
      - alert: SettlefsSourceUnreadable
        expr: settlefs_unreadable_entries + settlefs_digest_failing_files > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.mount }}: a part of the source cannot be read, and is not shipped"
      - alert: SettlefsReloadFailed
        expr: settlefs_reload_failing + settlefs_restart_failing > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.mount }}: a reload or a restart failed"
