<!-- Written by clickwit for the source `by_user`. -->
<functions>
  <function>
    <name>clickwit_ids_by_user</name>
    <type>executable</type>
    <argument><name>query</name><type>String</type></argument>
    <argument><name>shard</name><type>UInt32</type></argument>
    <argument><name>since</name><type>DateTime</type></argument>
    <argument><name>until</name><type>DateTime</type></argument>
    <return_type>Array(String)</return_type>
    <command>clickwit-udf by_user --function</command>
    <format>RowBinary</format>
    <send_chunk_header>true</send_chunk_header>
    <command_read_timeout>310000</command_read_timeout>
    <check_exit_code>true</check_exit_code>
    <stderr_reaction>throw</stderr_reaction>
  </function>
  <function>
    <name>clickwit_own_by_user</name>
    <type>executable</type>
    <argument><name>query</name><type>String</type></argument>
    <argument><name>shard</name><type>UInt32</type></argument>
    <argument><name>since</name><type>DateTime</type></argument>
    <argument><name>until</name><type>DateTime</type></argument>
    <argument><name>fingerprint</name><type>UInt32</type></argument>
    <return_type>Array(String)</return_type>
    <command>clickwit-udf by_user --function --guarded</command>
    <format>RowBinary</format>
    <send_chunk_header>true</send_chunk_header>
    <command_read_timeout>310000</command_read_timeout>
    <check_exit_code>true</check_exit_code>
    <stderr_reaction>throw</stderr_reaction>
  </function>
  <function>
    <name>clickwit_top_by_user</name>
    <type>executable</type>
    <argument><name>query</name><type>String</type></argument>
    <argument><name>shard</name><type>UInt32</type></argument>
    <argument><name>since</name><type>DateTime</type></argument>
    <argument><name>until</name><type>DateTime</type></argument>
    <argument><name>top</name><type>UInt32</type></argument>
    <return_type>Array(Tuple(id String, rank UInt32, score Float32))</return_type>
    <command>clickwit-udf by_user --function --ranked</command>
    <format>RowBinary</format>
    <send_chunk_header>true</send_chunk_header>
    <command_read_timeout>310000</command_read_timeout>
    <check_exit_code>true</check_exit_code>
    <stderr_reaction>throw</stderr_reaction>
  </function>
</functions>
