<!-- Written by clickwit for the source `events`. -->
<functions>
  <function>
    <name>clickwit_run_ids_events</name>
    <type>executable</type>
    <argument><name>query</name><type>String</type></argument>
    <argument><name>shard</name><type>UInt32</type></argument>
    <argument><name>since</name><type>DateTime</type></argument>
    <argument><name>until</name><type>DateTime</type></argument>
    <return_type>Array(UInt64)</return_type>
    <command>clickwit-udf --function --returns 1253237936 events</command>
    <format>RowBinary</format>
    <send_chunk_header>true</send_chunk_header>
    <command_read_timeout>310000</command_read_timeout>
    <check_exit_code>true</check_exit_code>
    <stderr_reaction>throw</stderr_reaction>
  </function>
  <function>
    <name>clickwit_run_top_events</name>
    <type>executable</type>
    <argument><name>query</name><type>String</type></argument>
    <argument><name>shard</name><type>UInt32</type></argument>
    <argument><name>since</name><type>DateTime</type></argument>
    <argument><name>until</name><type>DateTime</type></argument>
    <argument><name>top</name><type>UInt32</type></argument>
    <return_type>Array(Tuple(id UInt64, rank UInt32, score Float32))</return_type>
    <command>clickwit-udf --function --ranked --returns 3945543952 events</command>
    <format>RowBinary</format>
    <send_chunk_header>true</send_chunk_header>
    <command_read_timeout>310000</command_read_timeout>
    <check_exit_code>true</check_exit_code>
    <stderr_reaction>throw</stderr_reaction>
  </function>
  <function>
    <name>clickwit_run_summary_events</name>
    <type>executable_pool</type>
    <pool_size>0</pool_size>
    <max_command_execution_time>310</max_command_execution_time>
    <argument><name>query</name><type>String</type></argument>
    <argument><name>since</name><type>DateTime</type></argument>
    <argument><name>until</name><type>DateTime</type></argument>
    <argument><name>fault</name><type>UInt8</type></argument>
    <argument><name>scored</name><type>UInt8</type></argument>
    <argument><name>queryid</name><type>String</type></argument>
    <argument><name>timelimit</name><type>UInt32</type></argument>
    <return_type>Tuple(error String, listed UInt8, ids Array(UInt64), low UInt64, high UInt64, fits_a_set UInt8, snapshot String)</return_type>
    <command>clickwit-udf --step summary --returns 1045516999 events</command>
    <format>Native</format>
    <deterministic>true</deterministic>
    <command_read_timeout>310000</command_read_timeout>
    <check_exit_code>true</check_exit_code>
    <stderr_reaction>throw</stderr_reaction>
  </function>
  <function>
    <name>clickwit_run_set_events</name>
    <type>executable</type>
    <argument><name>snapshot</name><type>String</type></argument>
    <return_type>Array(UInt64)</return_type>
    <command>clickwit-udf --step set --returns 1253237936 events</command>
    <format>Native</format>
    <deterministic>true</deterministic>
    <command_read_timeout>310000</command_read_timeout>
    <check_exit_code>true</check_exit_code>
    <stderr_reaction>throw</stderr_reaction>
  </function>
  <function>
    <name>clickwit_run_has_events</name>
    <type>executable_pool</type>
    <pool_size>16</pool_size>
    <max_command_execution_time>310</max_command_execution_time>
    <argument><name>snapshot</name><type>String</type></argument>
    <argument><name>rowshard</name><type>UInt8</type></argument>
    <argument><name>id</name><type>UInt64</type></argument>
    <return_type>UInt8</return_type>
    <command>clickwit-udf --step has --returns 2711165516 events</command>
    <format>Native</format>
    <command_read_timeout>310000</command_read_timeout>
    <check_exit_code>true</check_exit_code>
    <stderr_reaction>throw</stderr_reaction>
  </function>
  <function>
    <name>clickwit_run_score_events</name>
    <type>executable_pool</type>
    <pool_size>16</pool_size>
    <max_command_execution_time>310</max_command_execution_time>
    <argument><name>snapshot</name><type>String</type></argument>
    <argument><name>rowshard</name><type>UInt8</type></argument>
    <argument><name>id</name><type>UInt64</type></argument>
    <return_type>Float32</return_type>
    <command>clickwit-udf --step score --returns 1473564314 events</command>
    <format>Native</format>
    <command_read_timeout>310000</command_read_timeout>
    <check_exit_code>true</check_exit_code>
    <stderr_reaction>throw</stderr_reaction>
  </function>
</functions>
